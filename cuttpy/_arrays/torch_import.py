"""A saved program names our operators, and `torch.export.load` runs before any call could define them. So
they are defined as soon as both libraries are imported, in either order. This imports no torch."""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import ModuleType
from typing import Any

from . import registry

OLDEST = "2.6"


def is_supported(torch: Any) -> bool:
    """False for an older torch, and for the mock of one that a documentation build installs."""
    version = getattr(torch, "__version__", None)
    return isinstance(version, str) and isinstance(torch.Tensor, type) and version >= f"{OLDEST}.0a0"


def define_operators_with_torch() -> None:
    if hasattr(sys.modules.get("torch"), "Tensor"):
        _define_operators()
    else:
        sys.meta_path.insert(0, _AfterTorch())


def _define_operators() -> None:
    # With an unsupported torch, only a call on a tensor fails. Our module may be what is importing torch.
    if is_supported(sys.modules["torch"]) and f"{__package__}.torch" not in sys.modules:
        registry.load(".torch")


class _AfterTorch:
    """Python has no hook after an import, so this finds torch as usual and adds a step to its loader."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        if name != "torch":
            return None
        others = [
            each for each in sys.meta_path[sys.meta_path.index(self) + 1 :] if hasattr(each, "find_spec")
        ]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and isinstance(loader := spec.loader, SourceFileLoader):
            execute = loader.exec_module

            def execute_and_define(module: ModuleType) -> None:
                execute(module)
                if self in sys.meta_path:
                    sys.meta_path.remove(self)
                _define_operators()

            vars(loader)["exec_module"] = execute_and_define
        return spec

"""A saved program names our operators, and `torch.export.load` runs before any call could define them. So
they are defined as soon as both libraries are imported, in either order. This imports no torch."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import ModuleType
from typing import Any


def define_operators_with_torch() -> None:
    if hasattr(sys.modules.get("torch"), "Tensor"):
        _define_operators()
    else:
        sys.meta_path.insert(0, _AfterTorch())


def _define_operators() -> None:
    # A torch that is too old, or a mock, must not fail whoever passes no tensor. The first gets the error.
    with suppress(Exception):
        import_module(".torch.sums", __package__)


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
                with suppress(ValueError):
                    sys.meta_path.remove(self)
                _define_operators()

            vars(loader)["exec_module"] = execute_and_define
        return spec

"""Imports point down the layers, and no module needs itself."""

import ast
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import cuttpy

# The command is a client of the public names, which stand in the modules at the package's top.
LAYERS = ["_cli", "public", "_arrays", "_engine", "_backends", "_planner", "_request"]
ROOT = Path(cuttpy.__file__).parent
MODULES = {
    ".".join(["cuttpy", *path.relative_to(ROOT).with_suffix("").parts]).removesuffix(".__init__"): path
    for path in ROOT.rglob("*.py")
    if "kernels" not in path.parts
}


def imports(module):
    """Those inside functions count too."""
    path, found = MODULES[module], set()
    package = module if path.name == "__init__.py" else module.rpartition(".")[0]
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            origin = resolve_name("." * node.level + (node.module or ""), package)
            named = [f"{origin}.{alias.name}" for alias in node.names]
            found |= {name if name in MODULES else origin for name in named}
    return found & MODULES.keys()


def layer(module):
    name = module.removeprefix("cuttpy").lstrip(".").partition(".")[0].replace("__main__", "_cli")
    return LAYERS.index(name if name in LAYERS else "public")


def test_imports_point_down():
    assert {layer(module) for module in MODULES} == set(range(len(LAYERS)))
    assert [(a, b) for a in MODULES for b in imports(a) if layer(b) < layer(a)] == []


def test_there_is_no_cycle():
    order = list(TopologicalSorter({module: imports(module) for module in MODULES}).static_order())
    assert order.index("cuttpy._request.key") < order.index("cuttpy._ops") < order.index("cuttpy")

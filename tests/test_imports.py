import ast
from graphlib import TopologicalSorter
from pathlib import Path

import memorywall

PACKAGE = Path(memorywall.__file__).parent
MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}


def imported_by(path):
    """Imports inside functions and under TYPE_CHECKING count too, since a reader must follow them."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                yield submodule if submodule in MODULES else node.module


def test_no_modules_import_each_other_in_a_cycle():
    graph = {name: set(imported_by(path)) & MODULES.keys() for name, path in MODULES.items()}
    assert "memorywall.workloads.ops" in graph["memorywall.workloads.kernel"]
    TopologicalSorter(graph).prepare()  # its CycleError lists the modules

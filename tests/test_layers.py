"""Imports point one way: down the table in docs/design.md, and never in a circle."""

import ast
import re
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import chunkpca

SOURCE = Path(chunkpca.__file__).parent
DESIGN = (Path(__file__).parents[1] / "docs" / "design.md").read_text()
TABLE = DESIGN[DESIGN.index("## The layout") : DESIGN.index("## Choices")]
ORDER = re.findall(
    r"`(\w+)(?:/|\.py)`",
    "\n".join(row.split("|")[1] for row in TABLE.splitlines() if row[:3] == "| `"),
)


def imports(node):
    """The modules that are imported, even if only inside a function or for their types."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    for child in ast.iter_child_nodes(node):
        yield from imports(child)


def edges():
    for file in SOURCE.rglob("*.py"):
        layer = file.relative_to(SOURCE).parts[0].removesuffix(".py")
        if not layer.startswith("__"):
            yield from ((layer, name.split(".")) for name in imports(ast.parse(file.read_text())))


def test_imports_point_down():
    inner = {(layer, name[1]) for layer, name in edges() if name[0] == "chunkpca" and name[1:]}
    assert {layer for layer, _ in edges()} == set(ORDER)
    assert not {(a, b) for a, b in inner if b in ORDER and ORDER.index(b) < ORDER.index(a)}


def test_no_modules_import_each_other():
    def name_of(file):
        return ".".join(file.relative_to(SOURCE.parent).with_suffix("").parts)

    files = {name_of(file).removesuffix(".__init__"): file for file in SOURCE.rglob("*.py")}
    needs = {
        module: {
            name if name in files else name.rpartition(".")[0]
            for name in imports(ast.parse(file.read_text()))
        }
        # The package's own names are imported on first use.
        - {module, "chunkpca"}
        for module, file in files.items()
    }
    assert set(TopologicalSorter(needs).static_order()) >= set(files)


def test_the_mathematics_needs_only_numpy_and_scipy():
    used = {name[0] for layer, name in edges() if layer == "core"} - sys.stdlib_module_names
    assert used == {"chunkpca", "numpy", "scipy"}

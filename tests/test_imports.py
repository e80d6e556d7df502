"""No files import each other in a circle, and the examples need only public names."""

import ast
import graphlib
from pathlib import Path

import actum

SOURCE = Path(actum.__file__).parent
EXAMPLES = Path(__file__).parents[1] / "examples"
MODULES = {
    ".".join(path.relative_to(SOURCE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in SOURCE.rglob("*.py")
}


def imported(path):
    """Each module of Actum's that the file imports, inside functions and for type checkers too."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names if each.name in MODULES)
        elif isinstance(node, ast.ImportFrom) and node.module in MODULES:
            names = (f"{node.module}.{each.name}" for each in node.names)
            yield from (name if name in MODULES else node.module for name in names)


def test_there_are_no_circles():
    order = graphlib.TopologicalSorter({name: set(imported(path)) for name, path in MODULES.items()})
    assert set(order.static_order()) == MODULES.keys()


def test_the_added_surface_and_backend_are_short_and_use_public_names_alone():
    for name in "lines.py", "pool.py":
        path = EXAMPLES / "extending" / name
        text = path.read_text(encoding="utf-8")
        assert len(text.splitlines()) < 150
        assert set(imported(path)) == {"actum", "actum.core"}
        assert not [
            node.attr for node in ast.walk(ast.parse(text)) if getattr(node, "attr", "").startswith("_")
        ]

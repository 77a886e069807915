"""The shape of the package."""

import ast
import graphlib
import re
from pathlib import Path

import jbayes as jb

PACKAGE = Path(jb.__file__).parent
# From the bottom up. A folder may import from itself and from those on earlier lines.
LAYERS = [
    {"_runtime"},
    {"_tables"},
    {"_display"},
    {"_distributions", "_parameters"},
    {"basis"},
    {"prior", "_data"},
    {"_model"},
    {"_solvers", "likelihood"},
    {"_inference", "_saving"},
    {"_auto"},
    {"_api"},
    {"_sampling", "conjugate", "gwas"},
    {"hierarchical"},
    {"sklearn"},
]


def imports(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_imports_point_down_the_layers_and_never_into_another_library():
    height = {name: k for k, names in enumerate(LAYERS) for name in names}
    for path in PACKAGE.glob("*/**/*.py"):
        for top, *rest in (name.split(".") for name in imports(path)):
            if top == "jbayes":
                own = path.relative_to(PACKAGE).parts[0]
                assert rest[0] == own or height[rest[0]] < height[own], (path, rest)
            else:
                assert not any(part.startswith("_") or part == "internal" for part in rest), path


def test_no_modules_import_each_other_in_a_circle():
    paths = {
        ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path
        for path in PACKAGE.glob("*/**/[!_]*.py")
    } | {f"jbayes.{path.parent.name}.{path.stem}": path for path in PACKAGE.glob("*/_[!_]*.py")}
    needs = {
        name: {module for found in imports(path) for module in (found, found.rpartition(".")[0])}
        for name, path in paths.items()
    }
    assert len(list(graphlib.TopologicalSorter(needs).static_order())) > len(paths) > 200


def test_the_estimator_uses_only_public_names():
    ours = {name for name in imports(PACKAGE / "sklearn.py") if name.startswith("jbayes")}
    assert ours == {"jbayes", "jbayes._runtime.extras.import_extra"}
    nodes = ast.walk(ast.parse((PACKAGE / "sklearn.py").read_text("utf-8")))
    for node in (node for node in nodes if isinstance(node, ast.Attribute)):
        assert ast.unparse(node.value) == "self" or not re.match("_[a-z]", node.attr), node.attr

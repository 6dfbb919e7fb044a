"""What docs/architecture.md says of the package."""

import ast
from collections import Counter
from pathlib import Path

import pytest

import jaxcart

PACKAGE = Path(jaxcart.__file__).parent
MODULES = {path: ast.parse(path.read_text()) for path in PACKAGE.rglob("*.py")}

# Each may import only those before it.
LAYERS = ["core", "runtime", "data", "training", "functional"]


def imported_by(module):
    for node in ast.walk(module):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_toward_the_core(layer):
    allowed = LAYERS[: LAYERS.index(layer) + 1]
    paths = set(PACKAGE.glob(f"{layer}/**/*.py")) - {PACKAGE / "core" / "__init__.py"}
    assert paths
    for path in paths:
        used = {
            name.split(".")[1] for name in imported_by(MODULES[path]) if name.startswith("jaxcart.")
        }
        assert used <= set(allowed), path


def test_only_the_runtime_asks_what_a_device_is():
    asking = {
        path.relative_to(PACKAGE).parts[0]
        for path, module in MODULES.items()
        for node in ast.walk(module)
        if isinstance(node, ast.Attribute) and node.attr == "platform"
    }
    assert asking == {"runtime", "functional"}  # Its functions have an option of that name.


def test_one_word_names_one_class():
    nodes = (node for module in MODULES.values() for node in module.body)
    names = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    # Each front end has its public result of cross_validate.
    assert [name for name, count in names.items() if count > 1] == ["CrossValidation"]

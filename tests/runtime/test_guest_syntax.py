"""The guest runs in the user's interpreter. Ruff holds its syntax to Python 3.8, but not what an alias evaluates."""

import ast
from pathlib import Path

import torchlint

GUEST = Path(torchlint.__file__).parent / "runtime" / "guest"


def aliases_that_need_a_newer_python(file):
    module = ast.parse(file.read_text())
    imports = [each for each in module.body if isinstance(each, ast.ImportFrom) and "collections" in str(each.module)]
    generic = {"dict", "list", "set", "tuple", "type", *(alias.name for each in imports for alias in each.names)}
    values = [each.value for each in module.body if isinstance(each, ast.Assign)]
    subscripts = [node for value in values for node in ast.walk(value) if isinstance(node, ast.Subscript)]
    return [f"{file.name}:{each.lineno}" for each in subscripts if ast.unparse(each.value) in generic]


def test_no_alias_subscripts_a_class_that_python_3_8_refuses():
    files = [each for each in GUEST.rglob("*.py") if "simulated" not in each.parts]  # which needs a recent torch anyway
    assert len(files) > 20
    assert [each for file in files for each in aliases_that_need_a_newer_python(file)] == []

"""Test code, as pytest and unittest find it."""

from __future__ import annotations

from fnmatch import fnmatch

from torchlint.source import tree
from torchlint.source.parsing import Source
from torchlint.source.references import Code

_COLLECTED_FILES = ("test_*.py", "*_test.py", "conftest.py")


def is_a_test_module(source: Source) -> bool:
    is_collected = any(fnmatch(source.path.name, each) for each in _COLLECTED_FILES)
    return is_collected or Code.of(source).refers_to("unittest.TestCase")


def is_a_test(source: Source, function: tree.Node) -> bool:
    """Then the test runner is its caller, and its arguments are fixtures."""
    return isinstance(function, tree.FunctionDef) and function.name.startswith("test") and is_a_test_module(source)

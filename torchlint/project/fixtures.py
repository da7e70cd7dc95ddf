"""The pytest fixtures that give a test its arguments."""

from __future__ import annotations

from torchlint.flow.events import Site
from torchlint.project.index import Project
from torchlint.source import tree
from torchlint.source.references import Code
from torchlint.source.testing import is_a_test
from torchlint.source.uses import bindings_of


def fixture_values(project: Project, parameter: Site) -> list[Site]:
    """What the nearest fixture of this name returns or yields: in the class, the file, or a `conftest.py` above it."""
    source, function = parameter.parent
    assert isinstance(parameter.node, tree.Parameter)
    name = parameter.node.name
    if not (is_a_test(source, function) or _is_a_fixture(parameter.parent)):
        return []
    shared = (
        each
        for each in project.holding(f"def {name}")
        if each.path.name == "conftest.py" and each.path.parent in source.path.parents
    )
    scopes = [Site(source, source.scope(function)), Site(source, source.module)]
    scopes += (Site(each, each.module) for each in sorted(shared, key=lambda each: -len(each.path.parts)))
    defined = (scope.at(each) for scope in scopes for each in bindings_of(*scope, name) if each is not function)
    fixture = next(filter(_is_a_fixture, defined), None)
    return _results(fixture) if fixture else []


def _is_a_fixture(function: Site) -> bool:
    decorators = getattr(function.node, "decorators", ())
    return any(Code(function.source, each).refers_to("pytest.fixture") for each in decorators)


def _results(function: Site) -> list[Site]:
    own = (each for each in function.node.walk() if isinstance(each, tree.Return | tree.Yield))
    return [
        function.at(value) for each in own if function.source.scope(each) is function.node for value in each.children()
    ]

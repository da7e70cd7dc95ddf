"""What the analysis knows about the values of some expressions, for hover and for `diagnose`."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from torchlint.config.settings import Settings
from torchlint.detectors.registration import analyze
from torchlint.engine.describing import Description, describe, describe_shapes
from torchlint.engine.places import node_at
from torchlint.engine.presenting import step_at
from torchlint.engine.verdicts import resolver_for
from torchlint.findings import Step
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import Value
from torchlint.project.index import Project
from torchlint.shapes.running.exploring import find_faults
from torchlint.source import tree
from torchlint.source.document import Location
from torchlint.source.parsing import Source
from torchlint.source.uses import bindings
from torchlint.source.workspace import Workspace

_MAX_SHAPES = 3


class Known(NamedTuple):
    """A `Description` as plain data."""

    topic: str
    text: str
    decided_at: Step | None


def facts_of(
    nodes: Collection[tree.Node], source: Source, workspace: Workspace, settings: Settings
) -> dict[tree.Node, list[Description]]:
    """Over every time that each is evaluated."""
    found: dict[tree.Node, list[Description]] = {node: [] for node in nodes}

    def watch(m: Machine, node: tree.Expr, value: Value) -> None:
        if node in found:
            found[node] += [fact for fact in describe(m, value) if fact not in found[node]]

    analyze(source, resolver_for(source, workspace, settings), watch)
    return found


def _shapes_of(node: tree.Node, source: Source, workspace: Workspace, settings: Settings) -> list[Description]:
    """Those that a program gives come first, and then those for any sizes."""
    found: dict[str, Description] = {}

    def watch(m: Machine, evaluated: tree.Expr, value: Value) -> None:
        for each in describe_shapes(m, value) if evaluated is node else ():
            found.setdefault(each.text, each)

    find_faults(Project(workspace, source, settings.source_roots), workspace, watch)
    return list(found.values())[:_MAX_SHAPES]


def known_at(path: Path, cell: int | None, location: Location, settings: Settings, workspace: Workspace) -> list[Known]:
    source = workspace.source(path, partial=True)
    node = _evaluated_for(source, source.document.offset(cell, location)) if source else None
    if source is None or node is None:
        return []
    facts = facts_of([node], source, workspace, settings)[node] + _shapes_of(node, source, workspace, settings)
    return [Known(fact.topic, fact.text, fact.decided_at and step_at(fact.decided_at, "")) for fact in facts]


def _evaluated_for(source: Source, offset: int) -> tree.Node | None:
    """The expression whose value the word at `offset` stands for. What is only bound is never evaluated."""
    node = node_at(source, offset)
    if isinstance(node, tree.Parameter):
        return _next_read(source, node, node.name)
    if not isinstance(node, tree.Name | tree.Attribute):
        return None
    match source.parents[node]:
        case tree.Assign(targets, _, value) if node in targets:
            return value
        case tree.Walrus(target, value) if node is target:
            return value
        case tree.Call(func) as call if node is func and not isinstance(node, tree.Name):
            return call  # a method's name stands for its result
    return _next_read(source, node, node.id) if isinstance(node, tree.Name) and _is_bound(source, node) else node


def _is_bound(source: Source, node: tree.Node) -> bool:
    parent = source.parents[node]
    if isinstance(parent, tree.Display | tree.Starred):
        return _is_bound(source, parent)
    return node in getattr(parent, "targets", ()) or node is getattr(parent, "target", None)


def _next_read(source: Source, binding: tree.Node, name: str) -> tree.Node | None:
    """The next use of a name, unless it has been bound again by then."""
    scope = source.scope(binding)
    after = binding.end if isinstance(binding, tree.Parameter) else _end_of_binding(source, binding)
    uses = [each for each in scope.walk() if isinstance(each, tree.Name) and each.id == name and each.start >= after]
    first = min((e for e in uses if source.scope(e) is scope and not _is_bound(source, e)), key=_start, default=None)
    if first and any(other == name and after < node.end <= first.start for other, node in bindings(scope)):
        return None
    return first


def _end_of_binding(source: Source, target: tree.Node) -> int:
    statement = source.statement(target)
    return statement.end if isinstance(statement, tree.Assign | tree.AugAssign) else target.end


def _start(node: tree.Node) -> int:
    return node.start

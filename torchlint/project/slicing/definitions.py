"""Reaching definitions: the assignments and changes whose value a variable may have at some point of its function."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from torchlint.library.tensor.conversions import MOVES
from torchlint.project.slicing.flows import ANY, Field, Part, access_path, may_start_with, outermost_access
from torchlint.project.variables import is_stored_to, variables_of
from torchlint.source import tree
from torchlint.source.parsing import Source, per_source
from torchlint.source.uses import is_discarded, names_in

_ADD_AN_ITEM = ("append", "add", "insert", "setdefault")
_ADD_ITEMS = ("extend", "update")


class Definition(NamedTuple):
    """`variable.<target> = value.<within>`. Where `value` is an `Argument`, its call may fill the variable."""

    node: tree.Node
    target: Part
    value: tree.Node
    within: Part = ()
    replaces: bool = True  # else the earlier value may still be there


@per_source
def reaching(source: Source, use: tree.Name, part: Part) -> list[Definition]:
    if clause := binding_clause(source, use):
        return list(_stored(source, names_in(source, clause.target, use.id)[0]))
    owner = variables_of(source).owner(use, use.id)
    found, is_settled = _Reach(source, owner, use.id, part).before(use)
    if is_settled:
        return found
    if source.scope(use) is owner:
        return found + _from_elsewhere(source, owner, use.id, part)
    # An inner function may be called at any time after its definition.
    inner = next(each for each in source.ancestors(use)[1:] if each is owner or source.scope(each) is owner)
    earlier = _Reach(source, owner, use.id, part).before(inner)[0] if inner is not owner else []
    later = [each for each in _relevant(source, owner, use.id, part) if each.node.end > inner.start]
    return list(dict.fromkeys([*found, *earlier, *later, *_from_elsewhere(source, owner, use.id, part)]))


@per_source
def at_end(source: Source, scope: tree.Node, name: str, part: Part) -> list[Definition]:
    """As code sees the variable that runs once its scope has."""
    found, is_settled = _Reach(source, scope, name, part).through(getattr(scope, "body", []), is_at_end=True)
    elsewhere = _from_elsewhere(source, scope, name, part)
    return found + [each for each in elsewhere if not (is_settled and isinstance(each.node, tree.Parameter))]


def _from_elsewhere(source: Source, scope: tree.Node, name: str, part: Part) -> list[Definition]:
    """The parameter, and what inner functions assign."""
    every = _relevant(source, scope, name, part)
    return [each for each in every if isinstance(each.node, tree.Parameter) or source.scope(each.node) is not scope]


def binding_clause(source: Source, use: tree.Name) -> tree.Clause | None:
    around = source.ancestors(use)
    for each in around:
        if isinstance(each, tree.Stmt):
            break
        for clause in reversed(each.clauses) if isinstance(each, tree.Comprehension) else ():
            if names_in(source, clause.target, use.id) and clause.iterable not in around:
                return clause
    return None


class _Reach:
    """Each answer says too whether every path has replaced the value."""

    def __init__(self, source: Source, owner: tree.Node, name: str, part: Part) -> None:
        self._source = source
        self._all = _relevant(source, owner, name, part)
        self._is_at_end = False

    def before(self, use: tree.Node) -> tuple[list[Definition], bool]:
        found: list[Definition] = []
        for child, parent in pairwise(self._source.ancestors(use)):
            if isinstance(child, tree.Stmt):
                block = self._source.block(child) if not isinstance(parent, tree.Lambda) else [child]
                earlier, is_settled = self.through(block, bisect_left(block, child.start, key=_start))
                found += earlier
                if is_settled:
                    return list(dict.fromkeys(found)), True
                if (
                    isinstance(parent, tree.For | tree.With)
                    and child in parent.body
                    and (own := self._bound_by(parent))
                ):
                    return list(dict.fromkeys([*found, *own])), True
                if isinstance(parent, tree.For | tree.While):
                    found += self.through(parent.body)[0]
            if isinstance(parent, tree.FunctionDef | tree.ClassDef):
                break
            if isinstance(parent, tree.Try) and child not in parent.body:
                found += self.through(parent.body)[0]
            found += [each for each in self._within(getattr(parent, "test", child)) if type(each.node) is tree.Walrus]
        return list(dict.fromkeys(found)), False

    def through(
        self, block: Sequence[tree.Stmt], count: int | None = None, is_at_end: bool = False
    ) -> tuple[list[Definition], bool]:
        """What is left after the first `count` statements."""
        self._is_at_end |= is_at_end
        found: list[Definition] = []
        count = len(block) if count is None else count
        last = bisect_left(self._all, block[count - 1].end, key=_position) if count else 0
        while last and _position(self._all[last - 1]) >= block[0].start:
            statement = block[bisect_right(block, _position(self._all[last - 1]), key=_start) - 1]
            own, is_settled = self._after(statement)
            found += own
            if is_settled:
                return found, True
            last = bisect_left(self._all, statement.start, key=_position)
        return found, False

    def _after(self, statement: tree.Stmt) -> tuple[list[Definition], bool]:
        inside = [each for each in self._within(statement) if self._is_in(each, statement)]
        match statement:
            case tree.If(_, body, orelse):
                return self._either([body, orelse], inside)
            case tree.Try(body, handlers, orelse, []):
                return self._either([[*body, *orelse], *(each.body for each in handlers)], inside)
            case tree.With(_, body) | tree.For(_, _, body):  # a loop is taken to run
                found, is_settled = self.through(body)
                return (found, True) if is_settled else (found + inside, any(each.replaces for each in inside))
            case tree.While() | tree.Try() | tree.Match():
                scope = self._source.scope(statement)
                return [each for each in self._within(statement) if self._source.scope(each.node) is scope], False
        return inside, any(each.replaces for each in inside)

    def _either(self, branches: list[list[tree.Stmt]], inside: list[Definition]) -> tuple[list[Definition], bool]:
        leaves = (tree.Raise,) if self._is_at_end else (tree.Raise, tree.Return, tree.Jump)
        results = [self.through(each) for each in branches if not (each and isinstance(each[-1], leaves))]
        broken = [self.through(each)[0] for each in branches if each and isinstance(each[-1], tree.Jump)]
        found = [each for own in (*(own for own, _ in results), *broken, inside) for each in own]
        return found, all(is_settled for _, is_settled in results)

    def _bound_by(self, statement: tree.For | tree.With) -> list[Definition]:
        binders = statement.items if isinstance(statement, tree.With) else [statement]
        return [each for each in self._within(statement) if each.node in binders]

    def _is_in(self, definition: Definition, statement: tree.Stmt) -> bool:
        return not isinstance(definition.node, tree.Parameter) and self._source.statement(definition.node) is statement

    def _within(self, node: tree.Node) -> list[Definition]:
        first, last = (bisect_left(self._all, each, key=_position) for each in (node.start, node.end))
        return self._all[first:last]


def _start(node: tree.Node) -> int:
    return node.start


def _position(definition: Definition) -> int:
    return definition.node.start


@per_source
def _relevant(source: Source, owner: tree.Node, name: str, part: Part) -> list[Definition]:
    every = _definitions(source, name).get(owner, ())
    return [
        each._replace(replaces=each.replaces and ANY not in (*each.target, *part[: len(each.target)]))
        for each in every
        if may_start_with(part, each.target)
        and (_is_an_item(part[len(each.target) :]) or type(each.value) is not tree.Argument)
    ]


def _is_an_item(part: Part) -> bool:
    return bool(part) and not isinstance(part[0], Field)


@per_source
def _definitions(source: Source, name: str) -> dict[tree.Node, list[Definition]]:
    variables = variables_of(source)
    found: dict[tree.Node, list[Definition]] = {}
    for owner, binding in variables.bound(name):
        if isinstance(binding, tree.Parameter | tree.Alias | tree.FunctionDef | tree.ClassDef):
            found.setdefault(owner, []).append(Definition(binding, (), binding))
    for node in variables.named(name):
        if not binding_clause(source, node) and (own := [*changes(source, node)]):
            found.setdefault(variables.owner(node, name), []).extend(own)
    unreadable = (
        [each for each in source.module.body if type(each) is tree.Unreadable] if variables.has_unreadable_code else []
    )
    for each in unreadable if any(isinstance(each.node, tree.Assign) for each in found.get(source.module, ())) else ():
        found[source.module].append(Definition(each, (), each))  # it may bind any global again
    return {owner: sorted(each, key=_position) for owner, each in found.items()}


def changes(source: Source, variable: tree.Name) -> Iterator[Definition]:
    """What this mention of a variable does to it."""
    access = outermost_access(source, variable)
    parent, target = source.parents[access], access_path(access)[1]
    if is_stored_to(source, access):
        yield from _stored(source, access)
    elif isinstance(parent, tree.AugAssign) and parent.target is access:
        yield Definition(parent, target, parent)
    elif isinstance(parent, tree.Call) and isinstance(access, tree.Attribute):
        given = parent.arguments[-1] if parent.arguments else None
        if access.name in _ADD_AN_ITEM and given and not given.keyword:
            yield Definition(parent, (*target[:-1], ANY), given.value, replaces=False)
        elif access.name in _ADD_ITEMS and given and not given.keyword:
            yield Definition(parent, (*target[:-1], ANY), given.value, (ANY,), replaces=False)
        elif access.name in MOVES and _is_a_statement(source, parent):
            yield Definition(parent, target[:-1], parent)
    elif isinstance(parent, tree.Argument) and is_discarded(source, call := source.parents[parent]):
        yield Definition(call, target, parent, replaces=False)


def _is_a_statement(source: Source, call: tree.Node) -> bool:
    """Alone, or as the start of `model.to(device).eval()`."""
    while isinstance(method := source.parents[call], tree.Attribute) and isinstance(source.parents[method], tree.Call):
        call = source.parents[method]
    return isinstance(source.parents[call], tree.ExprStmt)


def _stored(source: Source, access: tree.Node) -> Iterator[Definition]:
    target = access_path(access)[1]
    within: Part = ()
    is_a_piece = isinstance(access, tree.Subscript) and isinstance(access.index, tree.Slice)
    while isinstance(binder := source.parents[access], tree.Display | tree.Starred):
        if isinstance(binder, tree.Display) and not isinstance(access, tree.Starred):
            index = binder.items.index(access)  # type: ignore[arg-type]
            is_counted = not any(isinstance(each, tree.Starred) for each in binder.items[:index])
            within = (index if is_counted else ANY, *within)
        access = binder
    match binder:
        case tree.Assign(_, _, tree.Expr() as value) | tree.Walrus(_, value):
            yield Definition(binder, target, value, within, replaces=not is_a_piece)
        case tree.For(_, iterable) | tree.Clause(_, iterable):
            yield Definition(binder, target, iterable, (ANY, *within))
        case tree.WithItem(manager):
            yield Definition(binder, target, manager, within)
        case tree.Handler() | tree.Case():
            yield Definition(binder, target, binder)

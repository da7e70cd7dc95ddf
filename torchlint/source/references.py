"""What a piece of code takes from libraries, found from the syntax, so that code which never ran is counted too.

A name counts by what it is imported as, and a method only if it may be a library's. So how a user spells their own
variables, functions and attributes decides nothing here, and neither does a string.
"""

from __future__ import annotations

import builtins
import re
from bisect import bisect_left
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, Protocol, TypeVar

from torchlint.source import tree
from torchlint.source.parsing import Source, per_source
from torchlint.source.uses import attributes_named, bindings_by_name, bindings_of, import_statements, names_in, nodes_of

N = TypeVar("N", bound=tree.Node)

UNBOUND = "?"  # the package of a name that the file doesn't bind, such as one from `import *`


class Origins(Protocol):
    answers: dict[object, Any]

    def origins(self, importer: Source, dotted: str) -> list[str]:
        """What a name that comes through the project's other files is outside them: nothing, if they define it."""


class Code(NamedTuple):
    """With the `project`, a library's name counts also where another file hands it on."""

    source: Source
    node: tree.Node
    project: Origins | None = None

    @classmethod
    def of(cls, source: Source, project: Origins | None = None) -> Code:
        return cls(source, source.module, project)

    def refers_to(self, *names: str) -> bool:
        """To one of these functions, classes or modules, by whichever path in its package."""
        return any(map(self.references, names))

    def references(self, name: str) -> Sequence[tree.Expr]:
        known = self.project.answers if self.project else self.source.answers
        if (key := (self.source.module, name)) not in known:
            candidates = _candidates(self.source, name.rpartition(".")[2], name.startswith("builtins."))
            known[key] = [
                each for each in candidates if any(_is_one_of(origin, name) for origin in self._origins(each))
            ]
        return self._within(known[key])

    def calls(self, *methods: str) -> bool:
        return any(map(self.calls_of, methods))

    def calls_of(self, method: str) -> Sequence[tree.Call]:
        return self._within(_method_calls(self.source, method))

    def accesses(self, *attributes: str) -> bool:
        """Reads, assigns or calls one of these on what may be a library's object, also by `getattr` or `hasattr`."""
        return any(self._within(_foreign_attributes(self.source, name)) for name in attributes)

    def reads_option(self, name: str) -> bool:
        """As an attribute of what may be the parsed command line."""
        return any(
            not _classes_of(self.source, _receiver(each)) for each in self._within(_attributes(self.source, name))
        )

    def accesses_own(self, attribute: str) -> bool:
        """Uses this attribute of `self`, or of another object of the file's own classes."""
        found = self._within(_attributes(self.source, attribute))
        return any(_classes_of(self.source, _receiver(each)) for each in found)

    def passes(self, keyword: str, package: str | None = None) -> bool:
        """Gives this keyword to a library's method, or to what is imported: from `package`, if there is one."""
        for argument in self._within(_keyword_arguments(self.source, keyword)):
            callee = getattr(self.source.parents[argument], "func", None)
            if callee and dotted_names(self.source, callee):
                if any(
                    package is None or each.partition(".")[0] in (package, UNBOUND) for each in self._origins(callee)
                ):
                    return True
            elif isinstance(callee, tree.Attribute) and callee in _foreign_attributes(self.source, callee.name):
                return True
        return False

    def variables(self) -> set[str]:
        return {each.id for each in self.node.walk() if isinstance(each, tree.Name)}

    def with_its_callees(self) -> list[Code]:
        """It, and the file's own functions that it may lead to."""
        found = [self.node]
        for node in found:
            found += [each for each in _callees(self.source, node) if each not in found]
        return [self._replace(node=each) for each in found]

    def _origins(self, node: tree.Expr) -> list[str]:
        names = dotted_names(self.source, node)
        return [each for name in names for each in self.project.origins(self.source, name)] if self.project else names

    def _within(self, nodes: Sequence[N]) -> Sequence[N]:
        if not nodes or self.node is self.source.module:
            return nodes
        start = min(each.start for each in (self.node, *getattr(self.node, "decorators", ())))
        inside = nodes[bisect_left(nodes, start, key=_start) : bisect_left(nodes, self.node.end, key=_start)]
        return [each for each in inside if each.end <= self.node.end]


@per_source
def dotted_names(source: Source, node: tree.Node, aliases: int = 2) -> list[str]:
    """What an expression such as `dist.barrier` is imported as. A relative import starts with its dots."""
    suffix = ""
    while isinstance(node, tree.Attribute):
        suffix, node = f".{node.name}{suffix}", node.value
    if not isinstance(node, tree.Name):
        return []
    if not (bound := visible_bindings(source, node)):
        return [f"{'builtins' if hasattr(builtins, node.id) else UNBOUND}.{node.id}{suffix}"]
    return [name + suffix for each in bound for name in bound_to(source, each, aliases)]


def bound_to(source: Source, binding: tree.Node, aliases: int = 2) -> list[str]:
    """The dotted names that an import binds, or an assignment such as `data = torch.utils.data`."""
    match binding:
        case tree.Alias():
            return [imported_as(source, binding)]
        case tree.Assign([tree.Name()], _, tree.Name() | tree.Attribute() as value) if aliases:
            return dotted_names(source, value, aliases - 1)
    return []


def imported_as(source: Source, alias: tree.Alias) -> str:
    statement = _imports(source)[alias]
    if isinstance(statement, tree.Import):
        return alias.name if alias.asname else alias.bound
    return "." * statement.level + ".".join(filter(None, (statement.module, alias.name)))


def imported_names(source: Source, pattern: re.Pattern[str]) -> Iterator[str]:
    """The dotted names that the file imports or reads, and whose last part has the pattern in it."""
    yield from (imported_as(source, alias) for alias in _imports(source) if pattern.search(alias.name))
    for node in nodes_of(source, tree.Attribute):
        if pattern.search(node.name):
            yield from dotted_names(source, node)


def calls_to(source: Source, name: str) -> list[tree.Call]:
    uses = ((each, source.parents[each]) for each in Code.of(source).references(name))
    return [call for each, call in uses if isinstance(call, tree.Call) and call.func is each]


@per_source
def imports_package(source: Source, package: str) -> bool:
    aliases = _imports(source) if package in source.document.text else ()
    return any(imported_as(source, alias).partition(".")[0] == package for alias in aliases)


def has_main_guard(source: Source) -> bool:
    return any(isinstance(source.parents[each], tree.Compare) for each in names_in(source, source.module, "__name__"))


def _start(node: tree.Node) -> int:
    return node.start


@per_source
def _imports(source: Source) -> dict[tree.Alias, tree.Import | tree.ImportFrom]:
    return {alias: statement for statement in import_statements(source) for alias in statement.aliases}


def visible_bindings(source: Source, name: tree.Name) -> Sequence[tree.Node]:
    """What binds the variable that is meant here. A default or a decorator is outside its function."""
    for child, scope in pairwise(source.ancestors(name)):
        if isinstance(scope, tree.Comprehension):
            bound = [each for each in scope.clauses if names_in(source, each.target, name.id)]
            if bound:
                return bound
        is_in_its_body = isinstance(scope, tree.FunctionDef | tree.Module) and isinstance(child, tree.Stmt)
        if is_in_its_body and (own := _bound_in(source, scope, name.id)):
            return own
    return ()


@per_source
def _bound_in(source: Source, scope: tree.Node, name: str) -> list[tree.Node]:
    return [each for each in bindings_of(source, scope, name) if not isinstance(each, tree.Clause)]


def _is_one_of(dotted: str, wanted: str) -> bool:
    """Whether it is that name, or inside that module."""
    package, *parts = dotted.split(".")
    is_possible = package == wanted.partition(".")[0] or (package == UNBOUND and not wanted.startswith("builtins."))
    return is_possible and wanted.rpartition(".")[2] in (package, *parts)


@per_source
def _candidates(source: Source, word: str, is_builtin: bool) -> list[tree.Expr]:
    """The expressions that stand for an imported name with this word in it."""
    if word not in source.document.text:
        return []
    variables = {alias.bound for alias in _imports(source) if word in imported_as(source, alias).split(".")}
    if is_builtin or any(not each.aliases for each in nodes_of(source, tree.ImportFrom)):
        variables.add(word)
    found: list[tree.Expr] = [*attributes_named(source, word)]
    found += (each for variable in variables for each in names_in(source, source.module, variable))
    return sorted((each for each in found if dotted_names(source, each)), key=_start)


@per_source
def _attributes(source: Source, name: str) -> list[tree.Attribute | tree.Call]:
    """Each `x.name`, and each call such as `getattr(x, "name")`."""
    if name not in source.document.text:
        return []
    return sorted([*attributes_named(source, name), *_reflective_calls(source).get(name, ())], key=_start)


@per_source
def _reflective_calls(source: Source) -> dict[str, list[tree.Call]]:
    found: dict[str, list[tree.Call]] = {}
    for call in nodes_of(source, tree.Call):
        match call:
            case tree.Call(
                tree.Name("getattr" | "hasattr" | "setattr" | "delattr"),
                [_, tree.Argument(tree.Constant(str(name))), *_],
            ):
                found.setdefault(name, []).append(call)
    return found


def _receiver(access: tree.Attribute | tree.Call) -> tree.Expr:
    return access.value if isinstance(access, tree.Attribute) else access.arguments[0].value


@per_source
def _foreign_attributes(source: Source, name: str) -> list[tree.Attribute | tree.Call]:
    def is_foreign(receiver: tree.Expr) -> bool:
        classes = _classes_of(source, receiver)
        inherits_it = any(map(has_a_foreign_base, classes)) and not any(
            name in _members(source, each) for each in classes
        )
        return inherits_it if classes else not _is_a_namespace(source, receiver)

    def has_a_foreign_base(cls: tree.ClassDef) -> bool:
        return any(not _classes_of(source, base.value) for base in cls.arguments)

    return [each for each in _attributes(source, name) if is_foreign(_receiver(each))]


@per_source
def _method_calls(source: Source, name: str) -> list[tree.Call]:
    uses = ((each, source.parents[each]) for each in _foreign_attributes(source, name))
    return [call for each, call in uses if isinstance(call, tree.Call) and call.func is each]


@per_source
def _keyword_arguments(source: Source, keyword: str) -> list[tree.Argument]:
    given = nodes_of(source, tree.Argument) if keyword in source.document.text else ()
    return sorted((each for each in given if each.keyword == keyword), key=_start)


def _is_a_namespace(source: Source, node: tree.Expr) -> bool:
    """A module, or the parsed command line."""

    def is_one(origin: tree.Node) -> bool:
        match origin:
            case tree.Call(tree.Attribute(_, "parse_args")) | tree.Assign(
                _, _, tree.Call(tree.Attribute(_, "parse_args"))
            ):
                return True
        return isinstance(origin, tree.Alias) and not origin.is_member

    origins = visible_bindings(source, node) if isinstance(node, tree.Name) else [node]
    return bool(origins) and all(map(is_one, origins))


def may_be_on(source: Source, store: tree.Store, classes: Collection[tree.Node]) -> bool:
    """Whether an assignment to an attribute, other than of `self`, may be to an instance of one of these classes."""
    match store.value and source.parents[store.value]:
        case tree.Assign([tree.Attribute(receiver)]) if not store.is_on_self and (own := _classes_of(source, receiver)):
            return any(each in classes for each in own)
    return not store.is_on_self


def may_be_of_class(source: Source, node: tree.Expr, cls: tree.ClassDef) -> bool:
    """Whether an expression may be an instance of this class of the file: `self` in one of its bases may."""
    known = _classes_of(source, node)
    return not known or cls in known or known[0] in _ancestry(source, cls)


def _classes_of(source: Source, node: tree.Expr, depth: int = 3) -> list[tree.ClassDef]:
    """For `self`, `super()`, one of the file's classes or what it has just made: that class, and its bases here."""
    match node:
        case tree.Call(tree.Name("super")):
            around = [each for each in source.ancestors(node) if isinstance(each, tree.ClassDef)]
            return [each for cls in around[:1] for each in _ancestry(source, cls)[1:]]
        case tree.Call(tree.Name() as callee):
            return _classes_of(source, callee, depth)
        case tree.Attribute(holder, name) if depth and _classes_of(source, holder, depth - 1):
            held = (each.value for each in source.module.attribute_stores.get(name, ()) if each.is_on_self)
            known = [_classes_of(source, each, depth - 1) if isinstance(each, tree.Call) else [] for each in held]
            return [cls for each in known for cls in each] if all(known) else []
    found: list[tree.ClassDef] = []
    for binding in visible_bindings(source, node) if isinstance(node, tree.Name) and depth else ():
        match binding, source.parents[binding]:
            case tree.ClassDef() as cls, _:
                found += _ancestry(source, cls)
            case tree.Parameter(annotation=tree.Name() as annotation), _:
                found += _classes_of(source, annotation, depth - 1)
            case tree.Parameter(), tree.FunctionDef(parameters=[first, *_]) as method if first is binding:
                owner = source.parents[method]
                found += _ancestry(source, owner) if isinstance(owner, tree.ClassDef) else ()
            case tree.Assign(_, _, tree.Call() as made), _:
                found += _classes_of(source, made, depth - 1)
    return found


@per_source
def _ancestry(source: Source, cls: tree.ClassDef) -> list[tree.ClassDef]:
    found = [cls]
    for each in found:
        bases = (visible_bindings(source, base.value) for base in each.arguments if isinstance(base.value, tree.Name))
        found += [base for bound in bases for base in bound if isinstance(base, tree.ClassDef) and base not in found]
    return found


@per_source
def _members(source: Source, cls: tree.ClassDef) -> set[str]:
    """What a class's body defines, and what its methods assign on `self`."""
    stored = (
        name
        for name, stores in source.module.attribute_stores.items()
        if any(each.is_on_self and each.function and source.parents[each.function] is cls for each in stores)
    )
    return {*bindings_by_name(source, cls), *stored}


@per_source
def _callees(source: Source, node: tree.Node) -> list[tree.FunctionDef]:
    calls = (each for each in node.walk() if isinstance(each, tree.Call))
    return list(dict.fromkeys(each for call in calls for each in functions_called_by(source, call)))


def functions_called_by(source: Source, call: tree.Call) -> list[tree.FunctionDef]:
    """Of the same file."""
    found: Sequence[tree.Node] = ()
    match call.func:
        case tree.Name(name) as callee if name in _function_names(source):
            found = visible_bindings(source, callee)
        case tree.Attribute(receiver, name) if name in _function_names(source):
            found = [each for cls in _classes_of(source, receiver) for each in bindings_of(source, cls, name)]
    return [each for each in found if isinstance(each, tree.FunctionDef)]


@per_source
def _function_names(source: Source) -> set[str]:
    return {each.name for each in nodes_of(source, tree.FunctionDef)}

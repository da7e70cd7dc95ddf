"""The syntax tree that the analysis runs: libcst's tree without trivia, with offsets into the document's code."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from itertools import chain
from typing import Literal


@dataclass(slots=True, eq=False)
class Node:
    """As in `ast`, an expression's span leaves out its own parentheses, unless it is a tuple or a generator."""

    start: int = field(default=0, init=False)
    end: int = field(default=0, init=False)

    def children(self) -> list[Node]:
        found: list[Node] = []
        for name in _CHILD_FIELDS[type(self)]:
            value = getattr(self, name)
            if type(value) is list:
                found += value
            elif value is not None:
                found.append(value)
        return found

    def walk(self) -> Iterator[Node]:
        """Each node comes before its children, of which the last is first."""
        return chain((self,), self.descendants())

    def descendants(self) -> list[Node]:
        found, pending = [], self.children()
        while pending:
            found.append(node := pending.pop())
            if isinstance(node, Namespace):
                found += node.descendants()
            elif type(node) is not Name and type(node) is not Constant:
                pending += node.children()
        return found


@dataclass(slots=True, eq=False)
class Namespace(Node):
    """A module, a class or a function. Many questions go through all of one, and it doesn't change once lowered."""

    _descendants: list[Node] | None = field(default=None, init=False, repr=False)

    def descendants(self) -> list[Node]:
        if self._descendants is None:
            self._descendants = Node.descendants(self)
        return self._descendants


class Expr(Node):
    __slots__ = ()


class Stmt(Node):
    __slots__ = ()


@dataclass(slots=True, eq=False)
class Name(Expr):
    id: str


@dataclass(slots=True, eq=False)
class Constant(Expr):
    value: object


@dataclass(slots=True, eq=False)
class FString(Expr):
    parts: list[str | Expr]

    def children(self) -> list[Node]:
        return [part for part in self.parts if isinstance(part, Node)]


@dataclass(slots=True, eq=False)
class Attribute(Expr):
    value: Expr
    name: str
    value_end: int  # past the receiver's parentheses
    dot: int

    def children(self) -> list[Node]:
        return [self.value]


@dataclass(slots=True, eq=False)
class Subscript(Expr):
    value: Expr
    index: Expr


@dataclass(slots=True, eq=False)
class Slice(Expr):
    lower: Expr | None
    upper: Expr | None
    step: Expr | None


@dataclass(slots=True, eq=False)
class Argument(Node):
    value: Expr
    keyword: str | None
    star: str

    def children(self) -> list[Node]:
        return [self.value]


@dataclass(slots=True, eq=False)
class Call(Expr):
    func: Expr
    arguments: list[Argument]
    paren: int

    def children(self) -> list[Node]:
        return [self.func, *self.arguments]


@dataclass(slots=True, eq=False)
class Binary(Expr):
    left: Expr
    operator: str
    right: Expr


@dataclass(slots=True, eq=False)
class Unary(Expr):
    operator: str  # also `not` and `await`
    operand: Expr


@dataclass(slots=True, eq=False)
class BoolOp(Expr):
    left: Expr
    operator: str
    right: Expr


@dataclass(slots=True, eq=False)
class Compare(Expr):
    operands: list[Expr]
    operators: list[str]


@dataclass(slots=True, eq=False)
class IfExp(Expr):
    body: Expr
    test: Expr
    orelse: Expr


@dataclass(slots=True, eq=False)
class Starred(Expr):
    value: Expr


@dataclass(slots=True, eq=False)
class Display(Expr):
    kind: Literal["list", "tuple", "set"]
    items: list[Expr]


@dataclass(slots=True, eq=False)
class DictDisplay(Expr):
    keys: list[Expr | None]  # None for `**mapping`
    values: list[Expr]

    def children(self) -> list[Node]:
        return [*filter(None, self.keys), *self.values]


@dataclass(slots=True, eq=False)
class Clause(Node):
    target: Expr
    iterable: Expr
    conditions: list[Expr]


@dataclass(slots=True, eq=False)
class Comprehension(Expr):
    kind: Literal["list", "set", "generator", "dict"]
    results: list[Expr]
    clauses: list[Clause]


@dataclass(slots=True, eq=False)
class Walrus(Expr):
    target: Expr
    value: Expr


@dataclass(slots=True, eq=False)
class Opaque(Expr):
    """An expression whose value isn't followed (a template, a format spec), though its parts still run."""

    parts: list[Expr]


@dataclass(slots=True, eq=False)
class Yield(Opaque):
    is_from: bool


@dataclass(slots=True, eq=False)
class Parameter(Node):
    name: str
    kind: Literal["positional", "keyword", "*", "**"]
    annotation: Expr | None
    default: Expr | None


@dataclass(slots=True, eq=False)
class FunctionDef(Namespace, Stmt):
    name: str
    decorators: list[Expr]
    parameters: list[Parameter]
    body: list[Stmt]
    is_generator: bool


@dataclass(slots=True, eq=False)
class Lambda(Expr):
    function: FunctionDef


@dataclass(slots=True, eq=False)
class ClassDef(Namespace, Stmt):
    name: str
    decorators: list[Expr]
    arguments: list[Argument]
    body: list[Stmt]


@dataclass(slots=True, eq=False)
class ExprStmt(Stmt):
    value: Expr


@dataclass(slots=True, eq=False)
class Assign(Stmt):
    targets: list[Expr]
    annotation: Expr | None
    value: Expr | None


@dataclass(slots=True, eq=False)
class AugAssign(Stmt):
    target: Expr
    operator: str
    value: Expr


@dataclass(slots=True, eq=False)
class Return(Stmt):
    value: Expr | None


@dataclass(slots=True, eq=False)
class Raise(Stmt):
    parts: list[Expr]


@dataclass(slots=True, eq=False)
class Assert(Stmt):
    test: Expr
    message: Expr | None


@dataclass(slots=True, eq=False)
class Delete(Stmt):
    target: Expr


@dataclass(slots=True, eq=False)
class Jump(Stmt):
    keyword: Literal["break", "continue"]


@dataclass(slots=True, eq=False)
class Pass(Stmt):
    """Any statement with no effect on values."""


@dataclass(slots=True, eq=False)
class Global(Stmt):
    names: list[str]
    is_nonlocal: bool


@dataclass(slots=True, eq=False)
class Alias(Node):
    name: str
    asname: str | None
    is_member: bool  # it is in a `from` import

    @property
    def bound(self) -> str:
        return self.asname or self.name.partition(".")[0]


@dataclass(slots=True, eq=False)
class Import(Stmt):
    aliases: list[Alias]


@dataclass(slots=True, eq=False)
class ImportFrom(Stmt):
    level: int
    module: str
    aliases: list[Alias]  # empty for `*`


@dataclass(slots=True, eq=False)
class If(Stmt):
    test: Expr
    body: list[Stmt]
    orelse: list[Stmt]


@dataclass(slots=True, eq=False)
class While(Stmt):
    test: Expr
    body: list[Stmt]
    orelse: list[Stmt]


@dataclass(slots=True, eq=False)
class For(Stmt):
    target: Expr
    iterable: Expr
    body: list[Stmt]
    orelse: list[Stmt]


@dataclass(slots=True, eq=False)
class WithItem(Node):
    manager: Expr
    target: Expr | None


@dataclass(slots=True, eq=False)
class With(Stmt):
    items: list[WithItem]
    body: list[Stmt]


@dataclass(slots=True, eq=False)
class Handler(Node):
    type: Expr | None
    target: Expr | None
    body: list[Stmt]


@dataclass(slots=True, eq=False)
class Try(Stmt):
    body: list[Stmt]
    handlers: list[Handler]
    orelse: list[Stmt]
    finalbody: list[Stmt]


@dataclass(slots=True, eq=False)
class Case(Node):
    literals: list[Expr] | None  # the subject must equal one of these; None for any other pattern
    matches_anything: bool
    names: list[Name]
    guard: Expr | None
    body: list[Stmt]


@dataclass(slots=True, eq=False)
class Match(Stmt):
    subject: Expr
    cases: list[Case]


@dataclass(slots=True, eq=False)
class Unreadable(Stmt):
    """Notebook code that ran but can't be read, so it may have changed anything."""


@dataclass(slots=True, eq=False)
class Store:
    """An assignment to an attribute."""

    receiver: str | None  # where it is a plain name
    function: FunctionDef | None
    value: Expr | None = None  # where the attribute is the only target
    is_on_self: bool = False  # the receiver is the first parameter of the method around it, however that is spelled


@dataclass(slots=True, eq=False)
class Module(Namespace):
    body: list[Stmt]
    comments: list[tuple[int, str]]
    attribute_stores: dict[str, list[Store]]  # by the attribute's name
    declared_global: set[str]


NODE_TYPES = {name: kind for name, kind in globals().items() if isinstance(kind, type) and issubclass(kind, Node)}
_CHILD_FIELDS = {
    kind: [each.name for each in fields(kind) if each.init and NODE_TYPES.keys() & re.findall(r"\w+", str(each.type))]
    for kind in NODE_TYPES.values()
}

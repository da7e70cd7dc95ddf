"""The project's own functions: binding arguments to them, and following a call within a budget of steps."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from torchlint.flow.arguments import Call
from torchlint.flow.events import Site
from torchlint.flow.logic import NEVER
from torchlint.flow.scopes import Frame, Scope
from torchlint.flow.values.base import ABSENT, UNKNOWN, Const, Definite, Supply, Value
from torchlint.flow.values.containers import Seq
from torchlint.flow.values.dicts import Dict, or_else
from torchlint.flow.values.external import External
from torchlint.flow.values.generators import GeneratorContext, run_ahead
from torchlint.source import tree
from torchlint.source.references import Code

if TYPE_CHECKING:
    from torchlint.flow.machine import Machine
    from torchlint.flow.values.classes import Class

MAX_CALL_DEPTH = 12

_KINDS = {
    "builtins.staticmethod": "static",
    "builtins.classmethod": "class",
    "builtins.property": "property",
    "functools.cached_property": "property",
}


class Function(Definite):
    """Decorators and defaults are evaluated on first use, so that defining a function reads no other file."""

    __slots__ = ("_decorated", "_decorators", "_defaults", "owner", "path", "scope", "spent", "syntax", "was_called")

    is_a_definition = True

    def __init__(self, m: Machine, syntax: tree.FunctionDef) -> None:
        self.syntax = syntax
        self.scope = m.frame.scope
        self.path = m.path
        self.owner: Class | None = None
        self.was_called = False
        self.spent = 0
        self._decorated: Value | None = None
        self._decorators: list[str | None] | None = None
        self._defaults: dict[str, Value] | None = None

    @property
    def site(self) -> Site:
        return Site(self.scope.source, self.syntax)

    @property
    def code(self) -> Code:
        return Code(self.scope.source, self.syntax)

    def decorators(self, m: Machine) -> list[str | None]:
        if self._decorators is None:
            self._decorators = []
            self._decorators = decorator_names(m, self.scope, self.syntax.decorators)
        return self._decorators

    def kind(self, m: Machine) -> str:
        if not self.syntax.decorators:
            return "plain"
        return next((_KINDS[name] for name in self.decorators(m) if name in _KINDS), "plain")

    def keeps_signature(self, m: Machine) -> bool:
        return not self.syntax.decorators or all(
            name and (name in _KINDS or m.library.project_code.keeps_signature(name)) for name in self.decorators(m)
        )

    def defaults(self, m: Machine) -> dict[str, Value]:
        if self._defaults is None:
            self._defaults = {}
            with m.detached(self.scope):
                self._defaults = self.evaluate_defaults(m)
        return self._defaults

    def evaluate_defaults(self, m: Machine) -> dict[str, Value]:
        self._defaults = {
            each.name: as_default(m, m.evaluate(each.default), each.name, m.site(each))
            for each in self.syntax.parameters
            if each.default
        }
        return self._defaults

    def can_follow(self, m: Machine) -> bool:
        return self._is_within_reach(m) and self.keeps_signature(m)

    def _is_within_reach(self, m: Machine) -> bool:
        if self.spent >= m.steps_in_a_callee or len(m.callers) >= MAX_CALL_DEPTH or not m.has_budget:
            return False
        return self.syntax not in [each.function.syntax for each in (*m.callers, m.frame) if each.function]

    def call(self, m: Machine, call: Call) -> Value:
        m.project_calls.add(call.site.node)
        if not self.keeps_signature(m):
            wrapper = self._wrapper(m) if self._is_within_reach(m) else None
            return m.call(wrapper, call) if wrapper else self.skip(m, call)
        return self.call_undecorated(m, call)

    def _wrapper(self, m: Machine) -> Value | None:
        """What the project's own decorators make of it, where that is known."""
        if self._decorated is None:
            self._decorated = UNKNOWN
            value: Value = _Undecorated(self)
            mark = len(m.definitions)
            with m.detached(self.scope):
                for name, node in reversed([*zip(self.decorators(m), self.syntax.decorators, strict=False)]):
                    if name is None:
                        value = m.call(m.evaluate(node), Call(m.site(node), [value], is_written=False))
                    elif not (name in _KINDS or m.library.project_code.keeps_signature(name)):
                        value = UNKNOWN
            del m.definitions[mark:]
            self._decorated = value
        return self._decorated if isinstance(self._decorated, Function | _Undecorated) else None

    def call_undecorated(self, m: Machine, call: Call) -> Value:
        if not self._is_within_reach(m):
            return self.skip(m, call)
        if not self.syntax.is_generator:
            return self.follow(m, call)
        if "contextlib.contextmanager" in self.decorators(m):
            return GeneratorContext(self, call)
        return run_ahead(m, self, call) if m.library.project_code.may_run_ahead(self) else self.skip(m, call)

    def skip(self, m: Machine, call: Call) -> Value:
        self.was_called = self.was_called or self.scope.parent is None or self.owner is not None
        m.skipped_calls.append(
            (self, (*(each.caller.node for each in (*m.callers, m.frame) if each.caller), call.site.node))
        )
        return m.library.project_code.call_skipped(m, self, call)

    def follow(self, m: Machine, call: Call, on_yield: Callable[[Value], None] | None = None) -> Value:
        self.was_called = True
        # Half of what is left, so that building a deep model leaves steps for the code that trains it.
        start = m.work
        budget = (m.frame.step_limit - start) // 2
        result = self.run(m, self.new_scope(m, self._bind(m, call)), call.site, budget, on_yield)
        self.spent += (m.work - start) * m.importer.in_entry_points
        return result

    def new_scope(self, m: Machine, arguments: dict[str, Value]) -> Scope:
        scope = Scope(self.scope.source, self.scope.closure, m.path)
        scope.cells.update(zip(arguments, map(m.identified, arguments.values()), strict=True))
        return scope

    def run(
        self,
        m: Machine,
        scope: Scope,
        caller: Site | None,
        budget: int,
        on_yield: Callable[[Value], None] | None = None,
    ) -> Value:
        frame = Frame(scope, m.work + budget, self, caller, m.path, on_yield, None, [], [])
        m.callers.append(m.frame)
        m.frame, excluded = frame, m.excluded
        try:
            if self.syntax.decorators:
                with m.library.project_code.decorated(m, self):
                    m.execute(self.syntax.body)
            else:
                m.execute(self.syntax.body)
        finally:
            m.frame = m.callers.pop()
        if m.path != NEVER and not m.has_only_raised(excluded):
            frame.returns.append((m.path, Const(None, self.site, why="this function can end without a `return`")))
        m.path = scope.born
        if not frame.returns and self.owner:  # a method that only raises is there to be overridden
            m.excluded = excluded
        return m.choose(frame.returns)

    def _bind(self, m: Machine, call: Call) -> dict[str, Value]:
        bound: dict[str, Value] = {}
        defaults = self.defaults(m)
        position = 0
        for parameter in self.syntax.parameters:
            name = parameter.name
            if parameter.kind == "*":
                rest = [*call.positional[position:], *(UNKNOWN for _ in call.unseen_positional[:1])]
                bound[name] = Seq(m, "tuple", rest, exact=not call.unseen_positional)
            elif parameter.kind == "**":
                others = {key: value for key, value in call.keywords.items() if key not in bound}
                bound[name] = Dict(m, others, is_open=bool(call.unseen_keywords))
            else:
                is_positional = parameter.kind == "positional"
                given = call.argument(position if is_positional else None, name)
                bound[name] = or_else(m, given, UNKNOWN if call.unseen_keywords else defaults.get(name, UNKNOWN))
                position += is_positional
        if call.unseen_positional or call.unseen_keywords:
            m.escape(*call.unseen_positional, *call.unseen_keywords)
        return bound


class _Undecorated(Definite):
    """A function as its innermost decorator gets it."""

    __slots__ = ("function",)

    def __init__(self, function: Function) -> None:
        self.function = function

    def call(self, m: Machine, call: Call) -> Value:
        return self.function.call_undecorated(m, call)


class BoundMethod(Definite):
    __slots__ = ("function", "receiver")

    def __init__(self, function: Value, receiver: Value) -> None:
        self.function = function
        self.receiver = receiver

    def parts(self) -> Iterable[Value]:
        return (self.receiver,)

    def call(self, m: Machine, call: Call) -> Value:
        return self.function.call(m, call.with_positional([self.receiver, *call.positional]))


class Partial(Definite):
    __slots__ = ("earlier", "function")

    def __init__(self, function: Value, earlier: Call) -> None:
        self.function = function
        self.earlier = earlier

    def parts(self) -> Iterable[Value]:
        return (self.function, *self.earlier.values())

    def call(self, m: Machine, call: Call) -> Value:
        earlier = self.earlier
        later = {name: or_else(m, each, earlier.keywords.get(name, ABSENT)) for name, each in call.keywords.items()}
        merged = Call(
            call.site,
            earlier.positional + call.positional,
            earlier.keywords | later,
            earlier.unseen_positional + call.unseen_positional,
            earlier.unseen_keywords + call.unseen_keywords,
        )
        return m.call(self.function, merged)


def as_default(m: Machine, value: Value, name: str, site: Site) -> Value:
    def mark(option: Value) -> Value:
        if not isinstance(option, Const):
            return option
        return option.supplied(Supply.PARAMETER, f"`{name}` defaults to {option.value!r}", site)

    return m.replace(value, mark)


def decorator_names(m: Machine, scope: Scope, decorators: list[tree.Expr]) -> list[str | None]:
    """The dotted name of each decorator from outside the project, and None for any other."""
    if not decorators:
        return []
    with m.detached(scope):
        values = [m.evaluate(each.func if isinstance(each, tree.Call) else each) for each in decorators]
    return [value.name if isinstance(value, External) else None for value in values]

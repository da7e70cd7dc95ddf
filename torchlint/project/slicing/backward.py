"""Backward slices: from an expression to those that may have made its value."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from torchlint.flow.events import Site
from torchlint.flow.execution import builtins
from torchlint.library.core.specs import spec_of, usual_spelling
from torchlint.library.nn.modules import gives_itself
from torchlint.project.index import Project
from torchlint.project.slicing import calls, members
from torchlint.project.slicing.containers import items_of, through_library
from torchlint.project.slicing.definitions import Definition, at_end, reaching
from torchlint.project.slicing.flows import ANY, Field, Flow, Part, access_path
from torchlint.source import tree
from torchlint.source.parsing import Source
from torchlint.source.references import UNBOUND, imported_as
from torchlint.source.uses import nodes_of

MAX_STEPS = 300  # of one slice, and a slice that needs another to resolve a call starts afresh
_MAX_STEPS_FOR_A_QUESTION = 4_000
_MAX_STEPS_FOR_A_FILE = 20_000
_MAX_NESTING = 6
_MAX_PART = 6
_MAX_CALLS = 8
_MAX_MEMBERS = 3

ANY_MEMBER = "*"  # in a dotted name


class Origin(NamedTuple):
    """Where a slice ends. `library` is the dotted name that stands there, or that is called there."""

    flow: Flow
    library: str | None = None


class Slicer:
    """Serves one checked file. What it can't follow, also for lack of steps, it gives as an origin."""

    def __init__(self, project: Project, stays_local: bool = False) -> None:
        """With `stays_local` it reads no other file, and ends at a function's parameters."""
        self.project = project
        self.stays_local = stays_local
        self._steps, self._limit = 0, _MAX_STEPS_FOR_A_FILE
        self._open: list[Site] = []
        self._callees: dict[tuple[Site, tuple[Site, ...]], list[Origin]] = {}

    @property
    def has_steps(self) -> bool:
        return self._steps < self._limit

    def begin_question(self) -> None:
        self._limit = min(self._steps + _MAX_STEPS_FOR_A_QUESTION, _MAX_STEPS_FOR_A_FILE)

    def origins(self, start: Flow, stops_at: Callable[[Flow], bool] | None = None) -> list[Origin]:
        """It doesn't look past the calls and parameters that it `stops_at`."""
        found: list[Origin] = []
        seen = {start}
        for flow in (pending := [start]):
            self._steps += 1
            has_steps = len(seen) < MAX_STEPS and self.has_steps
            is_small = len(flow.part) <= _MAX_PART and len(flow.calls) <= _MAX_CALLS
            is_wanted = not (stops_at and isinstance(flow.node, tree.Call | tree.Parameter) and stops_at(flow))
            for each in self._sources(flow) if has_steps and is_small and is_wanted else [Origin(flow)]:
                if isinstance(each, Origin):
                    found.append(each)
                elif each not in seen:
                    seen.add(each)
                    pending.append(each)
        return found

    def callees(self, call: Flow) -> list[Origin]:
        """The origins of what a call calls."""
        assert isinstance(call.node, tree.Call)
        key = call.site, call.calls
        if key not in self._callees:
            called = Flow(call.site.at(call.node.func), (), call.calls)
            if call.site in self._open or len(self._open) > _MAX_NESTING:
                return [Origin(called)]
            self._open.append(call.site)
            self._callees[key] = self._through_moves(called, _MAX_NESTING) or [Origin(called)]
            self._open.pop()
        return self._callees[key]

    def _through_moves(self, called: Flow, depth: int) -> list[Origin]:
        """`model.to(device)` has the methods of `model`, and is called as that is."""
        found = []
        for origin in self.origins(called):
            flow, receiver = origin.flow, origin.flow.site.receiver
            is_its_own = flow.field_name or not flow.part
            is_the_same = depth and is_its_own and gives_itself(flow.site.method or "") and not origin.library
            found += self._through_moves(flow.at(receiver.node), depth - 1) if is_the_same and receiver else [origin]
        return list(dict.fromkeys(found))

    def _sources(self, flow: Flow) -> Iterator[Flow | Origin]:
        match flow.node:
            case tree.Name(name) as variable:
                if definitions := reaching(flow.source, variable, flow.part):
                    yield from self.defined(flow, definitions)
                elif name in builtins.NAMES:
                    yield self._library(flow, f"builtins.{name}")
                else:
                    yield from self._imported(flow, f"{UNBOUND}.{name}")
            case tree.Attribute() | tree.Subscript():
                root, part = access_path(flow.node)
                yield flow.at(root, (*part, *flow.part))
            case tree.IfExp(first, _, second) | tree.BoolOp(first, _, second):
                yield from (flow.at(first), flow.at(second))
            case tree.Walrus(_, value):
                yield flow.at(value)
            case tree.Lambda(function):
                yield flow.at(function)
            case tree.Alias() as alias:
                yield from self._imported(flow, imported_as(flow.source, alias))
            case tree.Parameter():
                yield from self._parameter(flow)
            case tree.ClassDef() if flow.field_name:
                yield from members.of_class(self, flow) or [Origin(flow)]
            case tree.Call():
                yield from self._result(flow)
            case _:
                items = items_of(flow)
                yield from [Origin(flow)] if items is None else items

    def defined(
        self, flow: Flow, definitions: Sequence[Definition], part: Part | None = None
    ) -> Iterator[Flow | Origin]:
        """The values that these definitions, in the file of `flow`, give to a part of their variable."""
        for each in definitions:
            rest = (flow.part if part is None else part)[len(each.target) :]
            step = flow.at(each.value, (*each.within, *rest))
            yield from self._changed_by(step) if isinstance(each.value, tree.Argument) else [step]

    def _changed_by(self, given: Flow) -> Iterator[Flow | Origin]:
        """What a call may put into a container that it gets."""
        call = given.at(given.site.parent.node)
        assert isinstance(given.node, tree.Argument)
        for callee, function in zip(self.callees(call), calls.functions_called(self, call), strict=True):
            name = library_method(callee)
            if function and (parameter := calls.parameter_for(function, call.site, given.node)):
                changes = [each for each in at_end(*function, parameter.name, given.part) if each.node is not parameter]
                is_in_place = [each for each in changes if each.target or isinstance(each.value, tree.Argument)]
                yield from self.defined(given.to(function, given.part, (*call.calls, call.site)), is_in_place)
            elif not (name and spec_of(name).arguments == "unchanged"):
                yield Origin(call)

    def _imported(self, flow: Flow, dotted: str) -> Iterator[Flow | Origin]:
        fields = _leading_fields(flow.part)
        if fields[-1:] == ["__dict__"] and flow.part[len(fields) :][:1] == (ANY,):
            yield from self._any_member(flow, ".".join([dotted, *fields[:-1]]), flow.part[len(fields) + 1 :])
            return
        whole = ".".join([dotted, *fields]) if not dotted.endswith(".") else dotted + ".".join(fields)
        if self.stays_local or not (found := self.project.resolver(flow.source).definitions(flow.source, whole)):
            yield self._library(flow, dotted)
            return
        source, _, rest = found[0]
        names = rest.split(".")[1:]
        part = (*map(Field, names), *flow.part[len(fields) :])
        name = whole.split(".")[-len(names) - 1]
        there = flow.to(Site(source, source.module), part)
        yield from self.defined(there, at_end(source, source.module, name, part))

    def _any_member(self, flow: Flow, dotted: str, part: Part) -> Iterator[Flow | Origin]:
        """What a name that isn't known picks from a module: taken to be one of its last functions, as factories are."""
        name = dotted.lstrip(".")
        source = self._module(flow.source, len(dotted) - len(name), name)
        functions = self._offered_functions(source, _MAX_NESTING) if source else []
        yield from (flow.to(each, part) for each in functions[-_MAX_MEMBERS:])
        yield Origin(flow.at(flow.node, part), None if source else usual_spelling(f"{dotted}.{ANY_MEMBER}"))

    def _module(self, importer: Source, level: int, name: str) -> Source | None:
        resolver = self.project.resolver(importer)
        location = None if self.stays_local else resolver.locate(importer, level, name)
        return resolver.source(location) if location else None

    def _offered_functions(self, source: Source, depth: int) -> list[Site]:
        """Its own, or for a package that only gathers them, those of the first module that it takes everything from."""
        own = [Site(source, each) for each in source.module.body if isinstance(each, tree.FunctionDef)]
        star = next((each for each in source.module.body if type(each) is tree.ImportFrom and not each.aliases), None)
        inner = self._module(source, star.level, star.module) if star and depth and not own else None
        return self._offered_functions(inner, depth - 1) if inner else own

    def _library(self, flow: Flow, dotted: str) -> Origin:
        fields = _leading_fields(flow.part)
        name = ".".join([dotted, *fields])
        return Origin(flow.at(flow.node, flow.part[len(fields) :]), usual_spelling(name))

    def _parameter(self, flow: Flow) -> Iterator[Flow | Origin]:
        if named := self._class_named_by_the_call(flow):
            yield from named
            return
        if cls := members.class_of_self(flow.site):
            yield from (flow.field_name and members.of_instance(self, flow, cls)) or [Origin(flow)]
            return
        given = list(calls.arguments_for(self, flow))
        annotated = members.annotated_classes(self, flow.site) if flow.field_name and not given else []
        found = [each for cls in annotated for each in members.of_instance(self, flow, cls)]
        yield from given or found or [Origin(flow)]
        assert isinstance(flow.node, tree.Parameter)
        if not given and flow.node.default:
            yield flow.at(flow.node.default)

    def _class_named_by_the_call(self, parameter: Flow) -> list[Flow]:
        """For `cls` in a class method that was entered as `Subclass.method()`."""
        receiver = parameter.calls[-1].receiver if parameter.calls and members.class_called(parameter) else None
        if receiver is None or parameter.calls[-1].method != getattr(parameter.site.parent.node, "name", None):
            return []
        named = [each.flow for each in self.origins(parameter.to(receiver, (), parameter.calls[:-1]))]
        return named if all(isinstance(each.node, tree.ClassDef) for each in named) else []

    def _result(self, call: Flow) -> Iterator[Flow | Origin]:
        assert isinstance(call.node, tree.Call)
        if cls := members.class_of_super(call.site):
            yield from members.of_instance(self, call, cls, is_inherited=True) or [Origin(call)]
        elif (handed_on := through_library(call, None)) is not None:
            yield from handed_on
        elif calls.is_a_method_of_torch(self, call):
            yield Origin(call)
        else:
            for callee in self.callees(call):
                yield from self._result_of(call, callee)

    def _result_of(self, call: Flow, callee: Origin) -> Iterator[Flow | Origin]:
        definition = callee.flow
        if callee.library and not isinstance(definition.node, tree.Call):
            handed_on = through_library(call, callee.library)
            yield from [Origin(call, callee.library)] if handed_on is None else handed_on
        elif cls := members.class_called(definition):
            found = members.of_instance(self, call, cls) if call.field_name else []
            yield from found or [Origin(call)]
        elif isinstance(definition.node, tree.FunctionDef) and calls.runs_as_written(self, definition.site):
            yield from returned(call, definition.site)
        else:
            yield Origin(call)


def returned(call: Flow, function: Site) -> Iterator[Flow | Origin]:
    """What a function returns or yields, as the result of this call."""
    source, node = function
    assert isinstance(node, tree.FunctionDef)
    inside = (*call.calls, call.site)
    if node.is_generator:
        if call.part[:1] != (ANY,):
            yield Origin(call)
        for each in nodes_of(source, tree.Yield) if call.part[:1] == (ANY,) else ():
            if each.parts and source.scope(each) is node:
                yield call.to(function.at(each.parts[0]), call.part[not each.is_from :], inside)
        return
    returns = [each for each in node.walk() if isinstance(each, tree.Return) and source.scope(each) is node]
    results = [each.value for each in sorted(returns, key=lambda each: each.start) if each.value]
    yield from (call.to(function.at(each), call.part, inside) for each in results) if results else [Origin(call)]


def _leading_fields(part: Part) -> list[str]:
    names = []
    for key in part:
        if not isinstance(key, Field):
            break
        names.append(key.name)
    return names


def slicer_of(project: Project) -> Slicer:
    return project.fact(Slicer)


def local_slicer_of(project: Project) -> Slicer:
    return project.fact(Slicer, True)


def library_method(callee: Origin) -> str | None:
    """The dotted name of what is called, also where that is a method of what a library has made."""
    flow = callee.flow
    if callee.library and isinstance(flow.node, tree.Call):
        return f"{callee.library}.{flow.field_name}" if len(flow.part) == 1 and flow.field_name else None
    return callee.library

"""Runs a file's analysis again, and keeps what each expression was. Only a file that has a fix to grade pays for it."""

from __future__ import annotations

from collections import defaultdict
from itertools import islice
from typing import NamedTuple

from torchlint.detectors.registration import analyze
from torchlint.flow.events import Site
from torchlint.flow.imports.resolution import Resolver
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import UNKNOWN, Obj, Unknown, Value, options
from torchlint.flow.values.classes import Class, Instance
from torchlint.flow.values.containers import Container
from torchlint.flow.values.external import External
from torchlint.flow.values.facts import TYPE
from torchlint.flow.values.functions import Function
from torchlint.flow.values.symbols import Symbol
from torchlint.library.core.world import State
from torchlint.library.nn.modules import Module, owner_of
from torchlint.library.packages.pretrained import Pretrained
from torchlint.library.tensor.conversions import is_conversion
from torchlint.library.tensor.tensors import Tensor, as_tensors
from torchlint.library.training.optimizers import Optimizer
from torchlint.project.variables import is_stored_to
from torchlint.source import tree
from torchlint.source.parsing import Source

_MAX_CONTENTS = 100
_VIEWS_OF_A_MODULE = ("state_dict", "buffers", "named_buffers", "get_buffer")
_VIEWS_OF_A_PARAMETER = ("data", "detach")
_LEAVE_THE_WEIGHTS_IN_PLACE = """
    eval train requires_grad_ parameters named_parameters config generation_config device dtype generate
    gradient_checkpointing_enable enable_input_require_grads get_memory_footprint num_parameters save_pretrained
""".split()
_PLAIN_TYPES = ("builtins.int", "builtins.float", "builtins.str", "builtins.bool")

Stack = tuple[tree.Node, ...]  # the calls that were followed to get somewhere, outermost first


class Composition(NamedTuple):
    """What a module is made of, at the time that its weights are restored."""

    modules: list[Module]
    makers: set[str]  # the library calls whose results they hold, and which the analysis has no model of
    is_complete: bool
    views: list[Site]  # the expressions so far that may have given another tensor with their memory


class Seen(NamedTuple):
    """One alternative of a value, with the facts that the heap may no longer hold when the analysis has ended."""

    value: Value
    maker: str  # the dotted name of the library call that gave an otherwise unknown value
    is_tensor: bool
    is_of_a_model: bool  # a module, an optimizer or a tensor, a part of one, or a container of such
    is_as_loaded: bool  # a pretrained model that no code has reached into
    composition: Composition | None
    ancestry: list[Class]  # of an instance of the project's classes
    run: Observations  # for what happens to the value later


class Observations:
    def __init__(self, source: Source, resolver: Resolver) -> None:
        self.source = source
        self.seen: dict[tree.Node, dict[Stack, list[Seen]]] = defaultdict(lambda: defaultdict(list))
        self.callees: dict[tree.Node, dict[Function, None]] = defaultdict(dict)
        self.keys_of_tensors: set[object] = set()  # the keys and keywords under which a tensor is put, anywhere
        self.assigned: dict[Value, set[str]] = defaultdict(set)  # the attributes that each object is given
        self._makers: dict[Value, str] = {}
        self._latest: dict[tree.Node, Value] = {}
        self._makes_classes = False  # with `type`, which the analysis doesn't follow
        self._reached_into: set[Value] = set()
        self._views: dict[Value | None, dict[Site, None]] = defaultdict(dict)  # by their module, where it is known
        self.analysis = analyze(source, resolver, self._watch)
        self.skipped = {stack for _, stack in self.analysis.skipped_calls}  # the project's, that weren't followed
        for function, stack in self.analysis.skipped_calls:
            self.callees[stack[-1]][function] = None

    def _watch(self, m: Machine, node: tree.Expr, value: Value) -> None:
        spent = m.steps, m.logic.operations  # looking must not use up the budget
        source, callers = m.frame.scope.source, [each.caller for each in (*m.callers, m.frame) if each.caller]
        if m.frame.caller and m.frame.function:
            self.callees[m.frame.caller.node][m.frame.function] = None
        self._latest[node] = value
        if isinstance(node, tree.Call) and isinstance(value, Symbol) and (maker := self._called(m, node)):
            self._makers.setdefault(value, maker)
        if isinstance(node, tree.Call) and len(node.arguments) == 3:
            self._makes_classes |= self._called(m, node) == "builtins.type"
        parent = source.parents.get(node)
        member = parent.name if isinstance(parent, tree.Attribute) else None
        alternatives = list(options(m.narrow(value)))
        if member and not is_conversion(member) and member not in _LEAVE_THE_WEIGHTS_IN_PLACE:
            self._reached_into.update(each for each in alternatives if isinstance(each, Pretrained))
        self._note_views(m, Site(source, node), alternatives, member)
        if parent and member and is_stored_to(source, parent):
            for each in alternatives:
                self.assigned[each].add(member)
        if (keys := _keys_for(node, parent)) and any(_is_a_tensor(m, each) for each in _contents(value)):
            self.keys_of_tensors.update(keys)
        if (callers[0].source if callers else source) is m.source:  # else it is an imported file's top level
            stack = tuple(each.node for each in callers)
            self.seen[node][stack] += (self._describe(m, each, member) for each in alternatives)
        m.steps, m.logic.operations = spent

    def _note_views(self, m: Machine, site: Site, values: list[Value], member: str | None) -> None:
        for value in values:
            is_a_parameter = isinstance(value, Tensor) and value.is_parameter
            if isinstance(value, Module) and member in _VIEWS_OF_A_MODULE:
                self._views[value][site.parent] = None
            elif member in _VIEWS_OF_A_PARAMETER and (is_a_parameter or _is_part_of_a_model(value)):
                self._views[None][site.parent] = None
            elif isinstance(value, Tensor) and not is_a_parameter and isinstance(site.node, tree.Attribute):  # a buffer
                for owner in options(self._latest.get(site.node.value, UNKNOWN)):
                    self._views[owner][site] = None

    def _called(self, m: Machine, call: tree.Call) -> str | None:
        if not isinstance(call.func, tree.Attribute):
            callee = self._latest.get(call.func)
            return callee.name if isinstance(callee, External) else None
        receiver = self._latest.get(call.func.value, UNKNOWN)
        if isinstance(receiver, External):
            return m.external_calls.get(call)
        return f"{self._makers[receiver]}.{call.func.name}" if receiver in self._makers else None

    def _describe(self, m: Machine, value: Value, member: str | None) -> Seen:
        return Seen(
            value,
            self._makers.get(value, ""),
            _is_a_tensor(m, value),
            any(map(_is_of_a_model, _contents(value))),
            isinstance(value, Pretrained) and value.is_unmodified and value not in self._reached_into,
            self._composition(m, value) if member == "load_state_dict" and isinstance(value, Module) else None,
            value.cls.ancestry(m) if isinstance(value, Instance) and value.cls else [],
            self,
        )

    def _composition(self, m: Machine, model: Module) -> Composition:
        modules = [each.value for each in model.members(m) if isinstance(each.value, Module)]
        held = (
            value for each in modules for key, value in each.cells.items() if key is State.CHILDREN or type(key) is str
        )
        unknown = [each for value in held for each in _contents(value) if _may_be_a_module(each)]
        is_all_known = not unknown and not self._makes_classes
        is_complete = is_all_known and all(each.is_unmodified and State.EXTENDED not in each.cells for each in modules)
        makers = {self._makers[each] for each in unknown if each in self._makers}
        views = [site for each in (None, *modules) for site in self._views.get(each, ())]
        return Composition(modules, makers, is_complete, views)


def _keys_for(node: tree.Node, parent: tree.Node | None) -> list[object]:
    """The constant keys under which an expression's value is stored."""
    keys: list[tree.Node | None] = []
    match parent:
        case tree.Argument(_, str(keyword)):
            return [keyword]
        case tree.DictDisplay(names, values):
            keys += (name for name, value in zip(names, values, strict=True) if value is node)
        case tree.Assign(targets, _, value) if value is node:
            keys += (each.index for each in targets if isinstance(each, tree.Subscript))
        case tree.AugAssign(tree.Subscript(_, index), _, value) if value is node:
            keys.append(index)
    return [each.value for each in keys if isinstance(each, tree.Constant)]


def _may_be_a_module(value: Value) -> bool:
    if isinstance(value, Symbol):
        return TYPE.of(value) not in _PLAIN_TYPES
    return isinstance(value, Unknown | External)


def _is_a_tensor(m: Machine, value: Value) -> bool:
    return isinstance(as_tensors(m, value), Tensor)


def _contents(value: Value) -> list[Value]:
    """The value, and all that is in its alternatives and containers."""
    found = {id(value): value}
    for each in (pending := [value]):
        parts = each.parts() if isinstance(each, Container) or not isinstance(each, Obj) else ()
        new = {id(part): part for part in islice(parts, _MAX_CONTENTS) if id(part) not in found}
        if len(found) + len(new) > _MAX_CONTENTS:
            return [*pending, UNKNOWN]
        found |= new
        pending += new.values()
    return pending


def _is_part_of_a_model(value: Value) -> bool:
    return isinstance(value, Symbol) and owner_of(value) is not None


def _is_of_a_model(value: Value) -> bool:
    if isinstance(value, Symbol):
        return State.AS_MODULE in value.cells or State.PLACEMENT in value.cells or owner_of(value) is not None
    return isinstance(value, Module | Optimizer | Tensor)

"""Labels that are one place ahead of the ids, for a model that shifts them itself."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from torchlint.detectors.fine_tuning.runs import ids_of, is_of_transformers, library_model, trained_models, trainer_of
from torchlint.detectors.questions import Question, is_in_the_checked_file
from torchlint.flow.arguments import Call
from torchlint.flow.events import Event, Site
from torchlint.flow.logic import ALWAYS, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT
from torchlint.library.core.registry import Registry
from torchlint.library.core.specs import spec_of
from torchlint.library.events import Called
from torchlint.library.packages.pretrained import Pretrained
from torchlint.library.packages.trainers import TRAIN
from torchlint.library.tensor.conversions import is_conversion
from torchlint.project.index import Project
from torchlint.project.slicing import members
from torchlint.project.slicing.backward import Origin, Slicer, returned, slicer_of
from torchlint.project.slicing.flows import ANY, Flow, Part, argument
from torchlint.source import tree

_MAX_STEPS = 6
_LOADER = "torch.utils.data.DataLoader"
_KEEP_THE_ORDER = ("clone", "contiguous", "detach", "pin_memory", "unsqueeze", "astype")
_MAKE_A_TENSOR = ("torch.tensor", "torch.as_tensor", "torch.from_numpy", "torch.LongTensor")

_Form = tuple[object, ...]


class LabelsShiftedTwice(Event):
    guard: Guard
    ids: Site
    labels: Site
    model: Site


class _Given(NamedTuple):
    """An expression, or an entry of it."""

    site: Site
    part: Part = ()


class LabelsGiven(Question):
    guard: Guard
    ids: _Given
    labels: _Given
    model: Site
    is_a_dataset: bool = False

    def answer(self, project: Project) -> Iterator[Event]:
        slicer = slicer_of(project)
        ids, labels = (self._cuts(slicer, each) for each in (self.ids, self.labels))
        if (
            ids
            and len(ids) == len(labels)
            and all(a and b and _is_ahead(b, a) for a, b in zip(ids, labels, strict=True))
        ):
            assert ids[0] and labels[0]
            yield LabelsShiftedTwice(self.settled(), self.guard, ids[0].site, labels[0].site, self.model)

    def _cuts(self, slicer: Slicer, given: _Given) -> list[_Cut | None]:
        start = Flow(given.site, given.part, self.scene.callers)
        starts = _samples(slicer, start) if self.is_a_dataset else [start]
        return list(dict.fromkeys(cut for each in starts for cut in _last_cuts(slicer, each, _MAX_STEPS)))


class _Bound(NamedTuple):
    """An expression plus a number."""

    form: _Form
    offset: int


class _Cut(NamedTuple):
    """`whole[lower:upper]`, along the sequence."""

    site: Site
    whole: _Form
    lower: _Bound
    upper: _Bound | None


def _form(node: tree.Expr) -> _Form:
    """Equal for two expressions that differ only in their layout."""
    fields = (getattr(each, name, None) for each in node.walk() for name in ("id", "name", "operator", "value"))
    return (*map(type, node.walk()), *(each for each in fields if isinstance(each, str | int)))


def _bound(node: tree.Expr | None) -> _Bound:
    match node:
        case None:
            return _Bound((), 0)
        case tree.Constant(int(number)):
            return _Bound((), number)
        case tree.Unary("-", tree.Constant(int(number))):
            return _Bound((), -number)
        case tree.Binary(rest, "+", tree.Constant(int(number))) | tree.Binary(tree.Constant(int(number)), "+", rest):
            return _Bound(_form(rest), number)
    return _Bound(_form(node), 0)


def _is_ahead(labels: _Cut, ids: _Cut) -> bool:
    """Labels may be a masked copy of the ids, which `[:-1]` and `[1:]` show to have the same length."""
    are_aligned = labels.whole == ids.whole or (ids.upper, labels.upper) == (_Bound((), -1), None)
    return are_aligned and labels.lower == (ids.lower.form, ids.lower.offset + 1) and labels.upper != ids.upper


def _last_cuts(slicer: Slicer, start: Flow, steps: int) -> Iterator[_Cut | None]:
    """For each way that the value may have come. None where it isn't seen to be cut."""
    for origin in slicer.origins(start):
        route = [*origin.flow.route()][::-1]
        route = route[route.index(start) :]
        if cut := next(filter(None, map(_cut_at, route)), None):
            yield cut
        elif steps and (entry := next(filter(None, map(_entry_before_its_move, route)), None)):
            yield from _last_cuts(slicer, Flow(entry.site, entry.part, entry.calls), steps - 1)
        elif steps and (sources := _handed_on(slicer, origin)):
            for each in sources:
                yield from _last_cuts(slicer, Flow(each.site, each.part, each.calls), steps - 1)
        else:
            yield None


def _cut_at(flow: Flow) -> _Cut | None:
    match flow.node:
        case tree.Subscript(whole, tree.Slice(_, _, None) as cut) | tree.Subscript(
            whole, tree.Display("tuple", [_, tree.Slice(_, _, None) as cut])
        ) if not flow.part and (cut.lower or cut.upper):
            return _Cut(flow.site, _form(whole), _bound(cut.lower), _bound(cut.upper) if cut.upper else None)
    return None


def _entry_before_its_move(flow: Flow) -> Flow | None:
    """`{k: v.to(device) for k, v in batch.items()}` keeps each entry under its key."""
    match flow.node:
        case tree.Comprehension(
            results=[tree.Name(key), tree.Call(tree.Attribute(tree.Name(moved), method))],
            clauses=[
                tree.Clause(tree.Display(items=[tree.Name(k), tree.Name(v)]), tree.Call(tree.Attribute(batch, "items")))
            ],
        ) if flow.part and (key, moved) == (k, v) and is_conversion(method):
            return flow.at(batch, flow.part)
    return None


def _handed_on(slicer: Slicer, origin: Origin) -> list[Flow]:
    """Whence a call takes its values, if it leaves them in their order."""
    flow, library = origin
    if not isinstance(flow.node, tree.Call):
        return []
    first, method = argument(flow.node, 0), flow.site.method or ""
    if library == _LOADER and flow.part[:1] == (ANY,):
        dataset = argument(flow.node, 0, "dataset")
        has_own_collate = argument(flow.node, spec_of(_LOADER).parameters.index("collate_fn"), "collate_fn")
        return _samples(slicer, flow.at(dataset, flow.part[1:])) if dataset and not has_own_collate else []
    if first and not flow.part and library in (*_MAKE_A_TENSOR, "torch.stack"):
        return [flow.at(first, (ANY,) if library == "torch.stack" else ())]
    receiver = flow.site.receiver
    return [flow.at(receiver.node)] if receiver and (is_conversion(method) or method in _KEEP_THE_ORDER) else []


def _samples(slicer: Slicer, dataset: Flow) -> list[Flow]:
    """That part of what `__getitem__` returns, where each dataset is of a class of the project's."""
    found: list[Flow] = []
    for made, _ in slicer.origins(dataset.at(dataset.node, ())):
        bodies = [
            cls.at(statement)
            for each in members.classes_made(slicer, made) or ()
            for cls in members.ancestry(slicer, each).classes
            for statement in getattr(cls.node, "body", ())
            if isinstance(statement, tree.FunctionDef) and statement.name == "__getitem__"
        ]
        results = [*returned(made.at(made.node, dataset.part), bodies[0])] if bodies else []
        if not results or not all(isinstance(each, Flow) for each in results):
            return []
        found += (Flow(each.site, each.part) for each in results if isinstance(each, Flow))
    return found


def _shifts_its_labels(model: Pretrained) -> bool:
    return model.origin.head == "causal" and not model.origin.may_be_remote


def _argument(call: Call, written: Site | None, name: str) -> _Given | None:
    spread = [call.site.at(each.value) for each in call.written if each.star == "**"]
    return _Given(written) if written else _Given(spread[0], (name,)) if len(spread) == 1 else None


def _run(m: Machine, event: Called) -> None:
    model, call = library_model(event), event.call
    if not (model and _shifts_its_labels(model) and is_in_the_checked_file(m, call.site)):
        return
    function = m.code(call.site.source, call.site.source.scope(call.site.node))
    if "shift_labels" in call.keywords or (function.accesses("logits") and not function.accesses("loss")):
        return  # the model's own loss isn't that of `labels`, or goes unused
    ids, labels = _argument(call, ids_of(call)[1], "input_ids"), _argument(call, call.site_of(None, "labels"), "labels")
    if ids and labels and call.named("labels") is not ABSENT:
        m.emit(LabelsGiven(m.scene(call.site), ALWAYS, ids, labels, model.site))


def _trained(m: Machine, event: Called) -> None:
    trainer = trainer_of(event)
    call, dataset = trainer.arguments, trainer.arguments.site_of(3, "train_dataset")
    is_plain = call.argument(2, "data_collator") is ABSENT and call.named("compute_loss_func") is ABSENT
    if dataset and is_plain and is_of_transformers(trainer) and is_in_the_checked_file(m, dataset):
        for guard, model in trained_models(m, trainer):
            if _shifts_its_labels(model):
                ids, labels = _Given(dataset, ("input_ids",)), _Given(dataset, ("labels",))
                m.emit(LabelsGiven(m.scene(dataset), guard, ids, labels, model.site, is_a_dataset=True))


def register(registry: Registry) -> None:
    registry.on(Called, _run, "forward")
    registry.on(Called, _trained, TRAIN)

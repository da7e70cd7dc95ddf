"""Code that needs a GPU, though it is meant to run without one or on any."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from torchlint.detectors.devices.offers import DeviceOffered
from torchlint.flow.events import Analysis, Event, Note, Remark, Scene, Site, Trace
from torchlint.flow.logic import NEVER, Atom, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import Value
from torchlint.flow.values.symbols import Symbol
from torchlint.library.core.registry import Registry
from torchlint.library.core.world import world
from torchlint.library.events import Called, Combined, EntryPointEnded, Placed
from torchlint.library.facts.devices import Place, Placement
from torchlint.library.facts.lookup import cases
from torchlint.library.facts.roles import IS_INPUT_DEVICE, IS_MODULE
from torchlint.library.facts.unseen_code import names_cuda
from torchlint.library.nn.modules import Module
from torchlint.library.tensor.devices import follows_a_tensor
from torchlint.project.devices import is_only_for_gpus
from torchlint.project.index import Project
from torchlint.project.placement.fallbacks import may_be_given_a_fallback
from torchlint.source import tree
from torchlint.source.references import Code

_BOOKKEEPING = ("torch.cuda.get_rng_state",)


class GpuNeeded(Remark):
    """`api` is None for a move, or a factory, that names CUDA."""

    api: str | None
    has_gpu: Guard


class ModelPinned(Remark):
    """A module, or something unknown, is moved to CUDA by name."""

    unknown: Symbol | None

    @property
    def is_a_model(self) -> bool:
        return self.unknown is None or IS_MODULE.holds(self.unknown)


class CudaHardCoded(Event):
    """`other` is the place of what the result meets, and None where the code falls back on the CPU."""

    trace: Trace
    other: Place | None
    other_site: Site | None = None
    setting: Place | None = None  # to which the code beside it moves things, where its value isn't known

    def is_deliberate(self, analysis: Analysis, project: Project) -> bool:
        """A file that puts its model on CUDA, whatever the machine has, is meant for nothing else."""
        if self.setting:
            return not self.setting.is_device or not may_be_given_a_fallback(project, self.trace[0].site)
        if self.other is None or self.other.symbol is None:
            return False
        pinned = (each for each in analysis.events_of(ModelPinned) if each.scene.site != self.scene.site)
        is_pinned = not IS_INPUT_DEVICE.holds(self.other.symbol) or any(each.is_a_model for each in pinned)
        return is_pinned or project.fact(is_only_for_gpus)


class CudaCalledUnguarded(Event):
    api: str
    offer: Note
    is_a_setting: bool


def _placed(m: Machine, event: Placed) -> None:
    if event.naming_cuda:
        m.emit(GpuNeeded(event.naming_cuda, None, world(m).has(m, "cuda")))
        if isinstance(event.module, Module) and _is_unguarded(m, event.naming_cuda):
            m.emit(ModelPinned(event.naming_cuda, event.module.stands_for))


def _is_unguarded(m: Machine, move: Scene) -> bool:
    """Whether an operation that names CUDA runs whatever the machine has."""
    site = move.site
    return move.is_possible(-world(m).has(m, "cuda")) and not (follows_a_tensor(site) or _has_a_cpu_branch(site))


def _has_a_cpu_branch(site: Site) -> bool:
    """Whether it is written as `if ...: x = <on CUDA>`, with an `else` that assigns the same `x` without CUDA."""
    match site.source.parents[site.source.statement(site.node)]:
        case tree.If(_, [tree.Assign([first])], [tree.Assign([second]) as other]):
            return site.at(first).text == site.at(second).text and not names_cuda(site.at(other).code)
    return False


def _cuda_called(m: Machine, event: Called) -> None:
    name, call = event.name, event.call
    source = call.site.source
    loops = (each for each in source.ancestors(call.site.node) if isinstance(each, tree.For | tree.Comprehension))
    if not any(
        Code(source, each).refers_to("torch.cuda.device_count") for each in loops
    ):  # with no GPU, that loop doesn't run
        m.emit(GpuNeeded(m.scene(call.site), name, world(m).has(m, "cuda")))


def _combined(m: Machine, event: Combined) -> None:
    for fixed in event.inputs:
        for guard, placement in cases(m, fixed.placement, Placement):
            if placement.naming_cuda and _is_unguarded(m, placement.naming_cuda):
                # An index may be on the CPU, wherever the table is.
                for other in (
                    each for each in event.inputs[: 1 if event.name == "index" else None] if each is not fixed
                ):
                    _meets(m, placement.naming_cuda, guard, other.placement, other.site or event.site)


def _meets(m: Machine, literal: Scene, guard: Guard, other: Value, written: Site) -> None:
    """`other` is the placement of an operand that meets what was put on CUDA by name."""
    scene = m.scene(written)
    if not (m.logic.implies(m.path, guard) and m.logic.forces(m.conditions[0], literal.conditions[0], Atom.HARDWARE)):
        return
    known = cases(m, other, Placement)
    moved = m.logic.any_of(*(when for when, each in known if each.place.kind == "cuda"))
    for when, placement in known:
        if placement.place.kind == "caller" and not scene.is_possible(-when):
            trace = (*placement.trace, Note(written, "and it meets this, which stays with the caller"))
            m.emit(CudaHardCoded(literal, trace, placement.place, written))
        elif (
            placement.place.kind == "cuda" and _is_a_switch(placement.trace[-1].site) and _is_optional(m, scene, moved)
        ):
            trace = (
                Note(placement.trace[-1].site, "a setting can switch this move off"),
                Note(written, "they meet here"),
            )
            m.emit(CudaHardCoded(literal, trace, placement.place, written))


def _is_a_switch(move: Site) -> bool:
    """Whether it is written as `if ...: x = x.cuda()`."""
    match move.parent.node, move.receiver:
        case tree.Assign([target]), Site() as moved:
            return move.at(target).text == moved.text and isinstance(move.parent.parent.node, tree.If)
    return False


def _is_optional(m: Machine, scene: Scene, moved: Guard) -> bool:
    on_a_gpu = world(m).has(m, "cuda")
    return m.logic.forces(m.logic.both(m.path, on_a_gpu), -moved, Atom.HARDWARE, Atom.USUAL) and scene.is_possible(
        -moved, on_a_gpu
    )


def _against_offers(m: Machine, events: Sequence[Event]) -> Iterator[Event]:
    """Sets what needs a GPU against the offers that the same run makes."""
    fallbacks = [each for each in events if isinstance(each, DeviceOffered) and each.setting is None]
    earlier: list[DeviceOffered] = []
    by_block: dict[tree.Node, list[DeviceOffered]] = {}
    for offer in (each for each in events if isinstance(each, DeviceOffered)):
        by_block.setdefault(_block(offer.scene.site), []).append(offer)
    for need in events:
        if isinstance(need, DeviceOffered):
            earlier.append(need)
        if not isinstance(need, GpuNeeded):
            continue
        # What is moved is used later on, so a fallback further down concerns it too.
        offers = earlier if need.api else fallbacks
        scene = need.scene
        if need.api is None and (beside := _beside_an_offer(m, need, by_block.get(_block(scene.site), ()))):
            yield beside
            continue
        if not offers:
            continue
        if not scene.is_reached_whenever(-need.has_gpu) and need.api not in _BOOKKEEPING:
            continue
        for offer in (each for each in offers if _belong_together(each.scene.site, scene.site)):
            here = offer.scene.site
            if (
                offer.setting is None
                and scene.is_possible(offer.scene.path, -need.has_gpu)
                and scene.is_reached_whenever(-need.has_gpu)
            ):
                note = Note(here, "this falls back on the CPU when there is no GPU")
                yield (
                    CudaCalledUnguarded(scene, need.api, note, False)
                    if need.api
                    else CudaHardCoded(scene, (note,), None)
                )
                break
            if offer.setting and need.api in _BOOKKEEPING and _is_unconditional(m, need, offer):
                yield CudaCalledUnguarded(
                    scene, need.api, Note(here, "this runs on whichever device it is given"), True
                )
                break


def _block(site: Site) -> tree.Node:
    return site.source.block(site.source.statement(site.node))[0]


def _beside_an_offer(m: Machine, need: GpuNeeded, offers: Sequence[DeviceOffered]) -> CudaHardCoded | None:
    """Whatever leads to one block, a move in it that follows the chosen device speaks for the other moves there."""
    scene = need.scene
    around = scene.site.source.ancestors(scene.site.node)
    beside = (each for each in offers if each.scene.site.node not in around)  # else it only says where the result goes
    offer = next((each for each in beside if _belong_together(each.scene.site, scene.site)), None)
    if offer is None or not scene.is_possible(-need.has_gpu) or follows_a_tensor(scene.site):
        return None
    if any(isinstance(each, tree.IfExp | tree.BoolOp) for each in around):
        return None
    if offer.setting:
        note = Note(offer.scene.site, "this goes to whichever device is chosen")
        return CudaHardCoded(scene, (note,), None, setting=offer.setting)
    note = Note(offer.scene.site, "this falls back on the CPU when there is no GPU")
    return CudaHardCoded(scene, (note,), None) if scene.is_possible(offer.scene.path, -need.has_gpu) else None


def _belong_together(offer: Site, need: Site) -> bool:
    """A notebook's cells are often separate examples, of which only some are meant to run anywhere."""
    document = need.source.document
    if offer.source is not need.source:
        return False
    is_in_a_loop = any(isinstance(each, tree.For | tree.While) for each in need.source.ancestors(need.node))
    return is_in_a_loop or document.cell_at(offer.node.start) == document.cell_at(need.node.start)


def _is_unconditional(m: Machine, need: GpuNeeded, offer: DeviceOffered) -> bool:
    is_together = offer.scene.callers == need.scene.callers and m.logic.implies(offer.scene.path, need.scene.path)
    return is_together and m.logic.both(need.scene.path, -need.has_gpu) != NEVER


def _ended(m: Machine, event: EntryPointEnded) -> None:
    m.events += list(_against_offers(m, event.timeline.events))


def register(registry: Registry) -> None:
    registry.on(Placed, _placed)
    registry.on(Called, _cuda_called, where=lambda spec: spec.needs_gpu)
    registry.on(Combined, _combined)
    registry.on(EntryPointEnded, _ended)

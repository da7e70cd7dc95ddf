from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.devices.mismatches import DevicesMet, Operand
from torchlint.fixes.patch import Patch, append, is_repeatable
from torchlint.flow.events import Note
from torchlint.library.core.versions import GENERATE_LEAVES_INPUTS, Share
from torchlint.library.facts.devices import Moved
from torchlint.rules.rule import Context, Report, rule
from torchlint.rules.wording import quoted
from torchlint.source import tree


@rule("TL102", "device-mismatch", "Something on the CPU meets something that was moved", on=DevicesMet)
def check(event: DevicesMet, context: Context) -> Iterator[Report]:
    scene, on_cpu, elsewhere = event.scene, event.on_cpu, event.elsewhere
    place = elsewhere.placement.place
    share = context.versions.share(GENERATE_LEAVES_INPUTS) if event.is_generation else Share.ALL
    if share is Share.NONE or not place.is_device or scene.error_is_expected:
        return
    is_a_moved_model = elsewhere.is_model and isinstance(elsewhere.placement, Moved)
    if (place.is_device_of_unknown and not is_a_moved_model) or not _is_sure(event):
        return
    if place.kind == "caller" and event.is_beside_a_choice_of_the_cpu(context.analysis):
        return
    if on_cpu.is_model and not (
        scene.is_possible(elsewhere.guard, by_default=True)
        if place.is_assumed
        else scene.is_inevitable(elsewhere.guard)
    ):
        return  # whoever changes the setting may move the model too
    if event.may_be_cured_by_an_importer(context.neighbours):
        return
    if place.kind == "dispatched":
        where, label = "is placed by a device map", "fails when the whole model fits on one GPU"
    elif place.kind == "caller":
        where, label = "is wherever the caller keeps it", "raises RuntimeError once that is a GPU"
    else:
        where, label = f"is on {place}", "raises RuntimeError" + (" unless that is the CPU" if place.is_assumed else "")
    releases = f" (`generate` fails with {GENERATE_LEAVES_INPUTS})" if share is Share.SOME else ""
    yield Report(
        "warning" if place.is_assumed or share is Share.SOME else "error",
        f"{_name(on_cpu, 'a tensor')} is on the CPU, but {_name(elsewhere, 'the other operand')} {where}{releases}",
        label,
        help="move the model too" if on_cpu.is_model else "move the tensor, or make it on that device",
        trace=on_cpu.placement.trace
        + elsewhere.placement.trace
        + ((Note(event.inner, "they meet here"),) if event.inner else ()),
        fix=lambda: _fix(event),
        cause=on_cpu.placement.trace[0].site if place.kind == "caller" else None,
    )


def _is_sure(event: DevicesMet) -> bool:
    on_cpu, elsewhere = event.on_cpu, event.elsewhere
    if elsewhere.placement.place.kind != "caller":
        return event.scene.is_inevitable(on_cpu.guard, given=elsewhere.guard)
    is_always_here = event.scene.logic.implies(
        event.scene.conditions[0], event.scene.logic.both(event.scene.path, on_cpu.guard)
    )
    is_left_behind = not (
        (on_cpu.placement.was_left and not is_always_here) or on_cpu.placement.chosen or event.may_be_the_cpu_branch
    )
    is_not_there_yet = elsewhere.placement.was_left and not elsewhere.placement.place.is_with_the_model
    return (
        is_left_behind
        and not is_not_there_yet
        and elsewhere.placement.place.may_be_a_gpu
        and event.scene.needs_no_coincidence(on_cpu.guard, elsewhere.guard)
        and event.scene.is_inevitable(on_cpu.guard)  # a condition that isn't understood may agree with the caller
    )


def _name(operand: Operand, otherwise: str) -> str:
    is_generating = operand.site is not None and operand.site.text.endswith(".generate")
    return quoted(None if is_generating else operand.site, "the model" if operand.is_model else otherwise)


def _fix(event: DevicesMet) -> Patch | None:
    tensor, other = event.on_cpu.site, event.elsewhere.site
    if event.on_cpu.is_model or tensor is None or other is None:
        return None
    other = event.scene.site.receiver if event.is_generation else other
    parent = tensor.source.parents[tensor.node]
    if (
        other is None
        or not is_repeatable(other.node)
        or (isinstance(parent, tree.AugAssign) and parent.target is tensor.node)
    ):
        return None
    is_plain_module = event.elsewhere.is_model and not event.is_pretrained
    device = f"next({other.text}.parameters()).device" if is_plain_module else f"{other.text}.device"
    return Patch("unsafe", f"Move it to `{device}`", append(tensor, f".to({device})"))

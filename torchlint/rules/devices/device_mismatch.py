from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.devices.mismatches import DevicesMet, Operand
from torchlint.fixes.devices import first_input, means_the_same, name_of
from torchlint.fixes.patch import Patch, add_argument, append, is_repeatable
from torchlint.flow.events import Note
from torchlint.library.core.versions import GENERATE_LEAVES_INPUTS, Share
from torchlint.library.facts.roles import IS_MODULE_DEVICE
from torchlint.rules.rule import Context, Report, rule
from torchlint.rules.wording import quoted
from torchlint.source import tree


@rule("TL102", "device-mismatch", "Something on the CPU meets something that was moved", on=DevicesMet)
def check(event: DevicesMet, context: Context) -> Iterator[Report]:
    scene, on_cpu, elsewhere = event.scene, event.on_cpu, event.elsewhere
    place = elsewhere.placement.place
    share = context.versions.share(GENERATE_LEAVES_INPUTS) if event.is_generation else Share.ALL
    if share is Share.NONE or scene.error_is_expected or not event.is_evident(context.analysis, context.project):
        return
    if place.kind == "dispatched":
        where, label = "is placed by a device map", "fails when the whole model fits on one GPU"
    elif place.kind == "caller":
        where, label = "is wherever the caller keeps it", "raises RuntimeError once that is a GPU"
    else:
        where, label = f"is on {place}", "raises RuntimeError" + (" unless that is the CPU" if place.is_assumed else "")
    if event.is_never_moved and event.inner:
        label = "leaves the model on the CPU"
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
        cause=on_cpu.placement.trace[0].site if place.kind == "caller" or event.is_never_moved else None,
    )


def _name(operand: Operand, otherwise: str) -> str:
    is_generating = operand.site is not None and operand.site.text.endswith(".generate")
    return quoted(None if is_generating else operand.site, "the model" if operand.is_model else otherwise)


def _fix(event: DevicesMet) -> Patch | None:
    return None if event.on_cpu.is_model else _made_there(event) or _moved_there(event)


def _made_there(event: DevicesMet) -> Patch | None:
    """Gives the factory a `device`, where it stands in the same function."""
    made, site = event.on_cpu.placement.trace[0].site, event.scene.site
    if not event.on_cpu.placement.takes_a_device or not isinstance(made.node, tree.Call):
        return None
    is_here = made.source is site.source and made.source.scope(made.node) is site.source.scope(site.node)
    if not is_here or any(each.star == "**" or each.keyword == "generator" for each in made.node.arguments):
        return None
    elsewhere = event.elsewhere
    is_with_the_module = IS_MODULE_DEVICE.holds(elsewhere.placement.place.symbol)
    device = first_input(made) if is_with_the_module else name_of(elsewhere.placement, made)
    if device is None and elsewhere.site and not elsewhere.is_model and means_the_same(elsewhere.site, made):
        device = f"{elsewhere.site.text}.device"
    return Patch("unsafe", f"Make it on `{device}`", add_argument(made, f"device={device}")) if device else None


def _moved_there(event: DevicesMet) -> Patch | None:
    tensor = event.on_cpu.site
    other = event.scene.site.receiver if event.is_generation else event.elsewhere.site
    if tensor is None or (isinstance(tensor.parent.node, tree.AugAssign) and tensor.parent.node.target is tensor.node):
        return None
    is_named = isinstance(event.elsewhere.placement.trace[-1].site.node, tree.Call)
    device = name_of(event.elsewhere.placement, tensor) if is_named else None
    is_in_reach = (
        other and other.source is tensor.source and other.source.scope(other.node) is tensor.source.scope(tensor.node)
    )
    if device is None and other and is_in_reach and is_repeatable(other.node):
        is_plain_module = event.elsewhere.is_model and not event.is_pretrained
        device = f"next({other.text}.parameters()).device" if is_plain_module else f"{other.text}.device"
    return Patch("unsafe", f"Move it to `{device}`", append(tensor, f".to({device})")) if device else None

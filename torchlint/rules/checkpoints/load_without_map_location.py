from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.checkpoints.map_location import CheckpointLoaded
from torchlint.fixes.devices import device_it_is_moved_to, is_copied_into_a_model
from torchlint.fixes.imports import module_name
from torchlint.fixes.patch import Patch, add_argument, replace
from torchlint.fixes.safety.checkpoints import device_is_irrelevant
from torchlint.fixes.safety.handlers import may_be_caught
from torchlint.fixes.safety.process import always_calls
from torchlint.rules.rule import Context, Report, rule
from torchlint.source import tree


@rule("TL301", "load-without-map-location", "`torch.load` has no `map_location`", on=CheckpointLoaded, is_local=True)
def check(event: CheckpointLoaded, context: Context) -> Iterator[Report]:
    scene = event.scene
    is_only_on_a_gpu = scene.logic.implies(scene.logic.both(scene.path, event.unmapped), event.has_gpu)
    if (
        not is_only_on_a_gpu
        and not event.has_mapped_fallback
        and not event.cannot_fail(context.analysis, context.project)
    ):
        yield Report(
            "warning",
            "`torch.load` without `map_location` fails if the checkpoint was saved on a device that this machine lacks",
            label="puts every tensor back on the device that it was saved from",
            help='pass `map_location="cpu"`, or the device that you will use',
            fix=lambda: _fix(event, context),
        )


def _fix(event: CheckpointLoaded, context: Context) -> Patch | None:
    site = event.scene.site
    assert isinstance(site.node, tree.Call)
    if any(each.star for each in site.node.arguments):  # it may bring the argument on another path
        return None
    program = context.program
    suits_the_cpu = device_is_irrelevant(program, site)
    is_safe = (
        suits_the_cpu and always_calls(program, site, "torch.load") and not may_be_caught(program, site, RuntimeError)
    )
    device = None if suits_the_cpu else device_it_is_moved_to(site)
    is_for_the_cpu = suits_the_cpu or (device is None and is_copied_into_a_model(site))
    torch = None if is_for_the_cpu or device else module_name(site, "torch")
    if is_for_the_cpu:
        location, message = '"cpu"', "Load onto the CPU"
    elif device:
        location, message = device, f"Load onto `{device}`"
    elif torch:
        location, message = (
            f'None if {torch.name}.cuda.is_available() else "cpu"',
            "Load onto the CPU if there is no GPU",
        )
    else:
        return None
    splices = (
        [replace(event.literal_none, location)]
        if event.literal_none
        else add_argument(site, f"map_location={location}")
    )
    return Patch("safe" if is_safe else "unsafe", message, [*(torch.splices if torch else ()), *splices])

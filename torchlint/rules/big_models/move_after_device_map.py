from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.big_models.moves import ModelConverted
from torchlint.fixes.conversions import convert_only_if, drop_conversion, subject
from torchlint.fixes.patch import Patch, replace_method
from torchlint.fixes.safety.dispatching import move_does_nothing
from torchlint.library.facts.devices import CPU
from torchlint.library.nn.moves import Mapped
from torchlint.library.tensor.conversions import CAST_METHODS
from torchlint.rules.rule import Context, Report, rule

_RELATIONS = {
    "itself": "is placed",
    "wrapper": "wraps a model that is placed",
    "parent": "holds a model that is placed",
}


@rule("TL201", "move-after-device-map", "A model is moved after `device_map` placed it", on=ModelConverted)
def check(event: ModelConverted, context: Context) -> Iterator[Report]:
    scene, conversion = event.scene, event.conversion
    if event.map_was_checked or scene.error_is_expected:
        return
    for mapped in event.mapped:
        dispatch = mapped.dispatch
        # With no GPU, a model is on the CPU already. One that is never offloaded can be gathered there.
        gathering_fails = scene.logic.both(event.has_gpu, -mapped.refuses_offload)
        targets = [scene.logic.both(when, gathering_fails) if to == CPU else when for when, to in conversion.targets]
        if dispatch.may_spread and any(scene.needs_no_coincidence(mapped.guard, guard) for guard in targets):
            verb, advice = "moved", _advice(event, mapped)
        elif _is_refused_cast(event, mapped):
            verb, advice = "cast with `.to()`", "give the dtype to `from_pretrained`, or cast with `.half()`"
        else:
            continue
        model = subject(scene.site, "the model" if mapped.relation == "itself" else "this module")
        yield Report(
            "error",
            f"{model} {_RELATIONS[mapped.relation]} by {dispatch.description} and can't be {verb}",
            label="fails once a layer is offloaded" if dispatch.may_offload else "the next forward pass fails",
            help=advice,
            trace=dispatch.trace + mapped.link,
            fix=lambda: _fix(event, context),
        )


def _is_refused_cast(event: ModelConverted, mapped: Mapped) -> bool:
    """accelerate guards the model's own `to`, whatever its arguments. A quantized model refuses first."""
    unquantized = event.scene.logic.all_of(mapped.guard, *(-guard for guard, _ in event.quantized))
    is_guarded = mapped.dispatch.may_offload and mapped.relation == "itself" and event.conversion.method == "to"
    return is_guarded and event.conversion.dtype is not None and event.scene.needs_no_coincidence(unquantized)


def _advice(event: ModelConverted, mapped: Mapped) -> str:
    if mapped.relation == "parent" or event.has_unmapped_layers:
        return "move only the layers that the map didn't place, one by one"
    return "drop the move, and send the inputs to `model.device`"


def _fix(event: ModelConverted, context: Context) -> Patch | None:
    site, conversion = event.scene.site, event.conversion
    everywhere = context.analysis.events_at(site.node, ModelConverted)
    relations = {mapped.relation for each in everywhere for mapped in each.mapped}
    if "parent" in relations or any(each.has_unmapped_layers for each in everywhere):  # those still need the move
        return None
    cast = CAST_METHODS.get(conversion.dtype or "")
    if conversion.dtype and not cast:
        return None
    if not conversion.targets:
        return Patch("unsafe", f"Cast with `.{cast}()`", [replace_method(site, f".{cast}()")])
    if not all(map(_is_always_mapped, everywhere)):
        splices = [] if cast else convert_only_if(site, 'not hasattr({}, "hf_device_map")')
        return Patch("unsafe", "Move the model only if it has no device map", splices) if splices else None
    is_safe = move_does_nothing(context.program, site, everywhere)
    splice = replace_method(site, f".{cast}()") if cast else drop_conversion(site)
    return Patch("safe" if is_safe else "unsafe", "Drop the move" + (", and keep the cast" if cast else ""), [splice])


def _is_always_mapped(event: ModelConverted) -> bool:
    return not event.scene.is_possible(
        -event.scene.logic.any_of(*(each.guard for each in event.mapped if each.dispatch.may_spread))
    )

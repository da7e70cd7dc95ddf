from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.big_models.moves import ModelConverted
from torchlint.fixes.conversions import convert_only_if, drop_conversion, subject
from torchlint.fixes.patch import Patch
from torchlint.library.core.versions import REFUSES_TO_MOVE, Share, Versions
from torchlint.library.facts.big_models import Quantization
from torchlint.rules.rule import Context, Report, rule


@rule("TL202", "quantized-move-or-cast", "A quantized model gets a move or a cast that it refuses", on=ModelConverted)
def check(event: ModelConverted, context: Context) -> Iterator[Report]:
    scene, conversion = event.scene, event.conversion
    if scene.error_is_expected:
        return
    model = subject(scene.site)
    unspread = scene.logic.all_of(*(-each.guard for each in event.mapped if each.dispatch.may_spread))
    for guard, quantization in event.quantized:
        if conversion.dtype and conversion.method in ("half", "float", "to") and scene.needs_no_coincidence(guard):
            yield Report(
                "error",
                f"{model} is quantized and refuses a cast with `.{conversion.method}()`",
                label="raises ValueError",
                help="drop the cast, and give the dtype to `from_pretrained`",
                trace=quantization.trace,
                fix=lambda: _fix(event, context, "cast"),
            )
        # The move of a model that is spread out is `move-after-device-map`.
        elif any(
            scene.needs_no_coincidence(scene.logic.both(guard, unspread), target) for target, _ in conversion.targets
        ):
            share, releases = _refusing_releases(conversion.method, quantization, context.versions)
            if share is not Share.NONE:
                yield Report(
                    "error" if share is Share.ALL else "warning",
                    f"{model} is quantized to {quantization.bits} bits and refuses `.{conversion.method}()`{releases}",
                    label="raises ValueError",
                    help="drop the move, and choose the device with `device_map`",
                    trace=quantization.trace,
                    fix=lambda: _fix(event, context, "move"),
                )


def _refusing_releases(method: str, quantization: Quantization, versions: Versions) -> tuple[Share, str]:
    if quantization.bits is None or method not in ("to", "cuda"):
        return Share.NONE, ""
    if method == "cuda" and quantization.bits == 8:
        return Share.ALL, ""
    shares = {releases: versions.share(releases) for releases in REFUSES_TO_MOVE[quantization.bits]}
    worst = max(shares.values())
    return worst, " with " + " or ".join(str(releases) for releases, share in shares.items() if share is worst)


def _fix(event: ModelConverted, context: Context, what: str) -> Patch | None:
    site = event.scene.site
    everywhere = context.analysis.events_at(site.node, ModelConverted)
    if all(
        not each.scene.is_possible(-each.scene.logic.any_of(*(guard for guard, _ in each.quantized)))
        for each in everywhere
    ):
        return Patch("unsafe", f"Drop the {what}", [drop_conversion(site)])
    splices = convert_only_if(site, 'not getattr({}, "is_quantized", False)')
    return Patch("unsafe", f"Skip the {what} for a quantized model", splices) if splices else None

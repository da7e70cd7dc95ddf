from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.fine_tuning.lora_targets import NoLayerTargeted
from torchlint.flow.events import Note
from torchlint.library.packages.hub import attention_layers
from torchlint.rules.rule import Context, Report, rule


@rule("TL259", "unknown-lora-target", "The model has none of the layers that LoRA is to adapt", on=NoLayerTargeted)
def check(event: NoLayerTargeted, context: Context) -> Iterator[Report]:
    scene = event.scene
    # Whoever sets an option to get here may well name another checkpoint too.
    is_left_so = scene.is_possible(event.guard, by_default=True) or not scene.is_possible(-event.guard)
    if is_left_so and scene.is_inevitable(event.guard) and not scene.error_is_expected:
        name = event.architecture.name
        targets, usual = ([f"`{each}`" for each in names] for names in (event.targets, attention_layers(name)))
        yield Report(
            "error",
            f"a {name} model has no layer named {' or '.join(targets)}",
            label="raises ValueError",
            help=f'target "all-linear", or the layers of its attention: {", ".join(usual)}',
            trace=(event.architecture.note, *([Note(event.written, "the targets")] if event.written else [])),
        )

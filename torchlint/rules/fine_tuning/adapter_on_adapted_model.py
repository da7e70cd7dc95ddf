from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.fine_tuning.adapters import AdapterLoadedOntoAnother
from torchlint.flow.events import Note
from torchlint.rules.rule import Context, Report, rule


@rule(
    "TL258",
    "adapter-on-adapted-model",
    "A saved adapter is loaded onto a model that peft has wrapped already",
    on=AdapterLoadedOntoAnother,
)
def check(event: AdapterLoadedOntoAnother, context: Context) -> Iterator[Report]:
    if event.scene.is_inevitable(event.guard):
        # An adapter that was trained on top of a loaded one has the longer keys.
        is_stacked = event.earlier.is_loaded
        yield Report(
            "warning" if is_stacked else "error",
            "the model is wrapped a second time, so the keys of the saved adapter don't match",
            label="the saved weights are left out, with only a warning",
            help="use `model.load_adapter(path, name)`, or call `merge_and_unload()` first"
            if is_stacked
            else "give `from_pretrained` the base model, without `get_peft_model`",
            trace=(Note(event.earlier.scene.site, "the model is wrapped"),),
        )

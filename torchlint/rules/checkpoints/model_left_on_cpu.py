from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.checkpoints.live_model import ModelLeftOnTheCpu
from torchlint.detectors.optimizers.steps import StateLeftBehind
from torchlint.fixes.conversions import subject
from torchlint.flow.events import Note
from torchlint.rules.rule import Context, Report, rule
from torchlint.rules.wording import severity_at


@rule(
    "TL308",
    "model-left-on-cpu",
    "A loop moves its model to the CPU, as to save it, and goes on using it",
    on=ModelLeftOnTheCpu,
    supersedes=("optimizer-state-left-behind",),
)
def check(event: ModelLeftOnTheCpu, context: Context) -> Iterator[Report]:
    run = event.run
    is_a_mismatch = event.is_model_seen and run.is_evident(context.analysis, context.project)  # which has its own rule
    strands_state = bool(context.analysis.events_at(event.scene.site.node, StateLeftBehind))  # a mere consequence
    if run.scene.is_possible(event.scene.path, run.elsewhere.guard) and (strands_state or not is_a_mismatch):
        yield Report(
            severity_at(run.elsewhere.placement.place) if event.is_model_seen else "warning",
            f"this moves {subject(event.scene.site)} itself to the CPU, and nothing brings it back",
            label="so the next pass raises RuntimeError",
            help="copy the weights instead: `{name: value.cpu() for name, value in model.state_dict().items()}`",
            trace=(*run.elsewhere.placement.trace, Note(run.scene.site, "and meets the model here")),
        )

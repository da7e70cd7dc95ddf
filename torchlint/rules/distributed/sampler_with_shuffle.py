from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.distributed.samplers import ShuffleRefused
from torchlint.fixes.patch import Patch, is_repeatable, replace
from torchlint.fixes.safety.handlers import may_be_caught
from torchlint.fixes.safety.receivers import runs_no_project_code
from torchlint.rules.rule import Context, Report, rule
from torchlint.source import tree


@rule(
    "TL710",
    "sampler-with-shuffle",
    "A `DataLoader` gets `shuffle=True` with a sampler or an iterable dataset",
    on=ShuffleRefused,
)
def check(event: ShuffleRefused, context: Context) -> Iterator[Report]:
    if not event.scene.error_is_expected and event.scene.is_inevitable(event.shuffles, given=event.guard):
        yield Report(
            "error",
            f"`shuffle=True` can't be used with {'a sampler' if event.is_sampler else 'an iterable dataset'}",
            label="raises ValueError",
            help=f"leave the shuffling to the {'sampler' if event.is_sampler else 'dataset'}",
            trace=(event.ordered_by,),
            fix=lambda: _fix(event, context),
        )


def _fix(event: ShuffleRefused, context: Context) -> Patch | None:
    call, shuffle, sampler, program = event.scene.site, event.shuffle, event.sampler, context.program
    if (
        shuffle is None
        or sampler is None
        or not isinstance(shuffle.node, tree.Constant)
        or not is_repeatable(sampler.node)
    ):
        return None
    is_safe = (
        program.callee(call) == "torch.utils.data.DataLoader"
        and runs_no_project_code(program, sampler)
        and not may_be_caught(program, call, ValueError)
    )
    return Patch(
        "safe" if is_safe else "unsafe", "Shuffle only without a sampler", [replace(shuffle, f"{sampler.text} is None")]
    )

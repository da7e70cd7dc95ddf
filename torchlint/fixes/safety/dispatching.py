"""Whether moving a model that has a device map does nothing, in each run that gets past the move."""

from __future__ import annotations

from collections.abc import Sequence

from torchlint.detectors.big_models.moves import ModelConverted
from torchlint.fixes.safety.handlers import may_be_caught
from torchlint.fixes.safety.process import may_call
from torchlint.fixes.safety.program import Program
from torchlint.flow.events import Site
from torchlint.source import tree

_CHANGE_THE_CURRENT_GPU = (
    *("torch.cuda.set_device", "torch.cuda.device"),
    *("torch.accelerator.set_device_index", "torch.accelerator.device_index"),
)
_OF_A_MISSING_GPU = (RuntimeError, AssertionError, ValueError)


def move_does_nothing(program: Program, move: Site, events: Sequence[ModelConverted]) -> bool:
    """A model that fits one GPU is on the first. One that doesn't fails at this move, or at its next forward pass."""
    assert move.receiver
    is_on_the_first_gpu = all(
        event.is_as_mapped
        and all(each.relation == "itself" and each.dispatch.prefers_first_gpu for each in event.mapped)
        for event in events
    )
    return (
        is_on_the_first_gpu
        and len({each.conversion.dtype for each in events}) == 1
        and _asks_only_for_the_first_gpu(program, move, events[0])
        and program.always(move.receiver, lambda each: each.is_as_loaded)
        and not may_be_caught(program, move, *_OF_A_MISSING_GPU)
    )


def _asks_only_for_the_first_gpu(program: Program, move: Site, event: ModelConverted) -> bool:
    assert isinstance(move.node, tree.Call)
    conversion = event.conversion
    others = [each for each in move.node.arguments if each is not conversion.device_argument]
    if len([each for each in others if each.keyword != "non_blocking"]) != bool(conversion.dtype):
        return False
    written = conversion.device_argument.value if conversion.device_argument else tree.Constant(conversion.method)
    match written:
        case tree.Call(_, [tree.Argument(name)]) if program.callee(move.at(written)) == "torch.device":
            written = name
    if not isinstance(written, tree.Constant) or any(each.star for each in others):
        return False
    return written.value in ("cuda:0", 0) or (
        written.value == "cuda" and not program.once(may_call, program, move.source, _CHANGE_THE_CURRENT_GPU)
    )

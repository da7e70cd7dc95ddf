from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.advice.fresh_moves import MovedAtOnce
from torchlint.detectors.api.standing import is_called_by_name
from torchlint.fixes.patch import Patch, add_argument, replace_method
from torchlint.fixes.safety.process import always_calls
from torchlint.flow.events import Site
from torchlint.rules.rule import Context, Report, rule
from torchlint.source import tree

_SAY_ONLY_WHAT_IT_HOLDS = (None, "size", "fill_value", "dtype", "start", "end", "step", "n", "m")


@rule(
    "TL905",
    "built-then-moved",
    "A tensor is filled on the CPU and moved at once",
    on=MovedAtOnce,
    is_local=True,
    is_default=False,
)
def check(event: MovedAtOnce, context: Context) -> Iterator[Report]:
    if event.scene.is_possible() and any(place.is_device for place in event.targets):
        yield Report(
            "advice",
            f"`torch.{event.name}` fills a tensor on the CPU, only for it to be copied",
            label="allocates twice, and waits for the copy",
            help=f"pass `device=` to `torch.{event.name}`"
            + ("; the same seed then gives other numbers" if event.numbers == "random" else ""),
            fix=lambda: _fix(event, context),
        )


def _fix(event: MovedAtOnce, context: Context) -> Patch | None:
    move, factory = event.scene.site, event.factory
    assert isinstance(factory.node, tree.Call)
    device, everywhere = _device(move), context.analysis.events_at(move.node, MovedAtOnce)
    if device is None or not all(each.names_a_device for each in everywhere):
        return None
    if any(each.star for each in factory.node.arguments) or not is_called_by_name(factory, f"torch.{event.name}"):
        return None
    added = add_argument(factory, f"device={device}")
    # Where this file doesn't settle what the argument is, some caller may pass a dtype or a tensor.
    is_settled = all(place.is_device for each in everywhere for place in each.targets)
    is_safe = (
        is_settled
        and all(each.numbers == "same" for each in everywhere)
        and all(each.keyword in _SAY_ONLY_WHAT_IT_HOLDS for each in factory.node.arguments)
        and always_calls(context.program, factory, f"torch.{event.name}")
    )
    splices = [*added, replace_method(move, "")]
    return Patch("safe" if is_safe else "unsafe", "Make it on the device", splices) if added else None


def _device(move: Site) -> str | None:
    """The move's target, if it asks for nothing else."""
    match move.node:
        case _ if "#" in move.text:
            return None
        case tree.Call(tree.Attribute(_, "cuda"), []):
            return '"cuda"'
        case tree.Call(tree.Attribute(_, "to"), [tree.Argument(device, None | "device", "")]):
            return None if isinstance(device, tree.Walrus) else move.at(device).text
    return None

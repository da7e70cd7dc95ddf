from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.autograd.backward import GraphCut
from torchlint.fixes.patch import Patch, replace
from torchlint.flow.events import Note, Site
from torchlint.rules.rule import Context, Report, rule
from torchlint.source import tree


@rule("TL501", "graph-cut", "A loss is cut off from the model before `backward`", on=GraphCut)
def check(event: GraphCut, context: Context) -> Iterator[Report]:
    if event.backward.is_inevitable(event.guard) and not event.backward.error_is_expected:
        outcome = "raises RuntimeError" if event.raises else "silently trains nothing through it"
        yield Report(
            "error",
            "this cuts a loss off from the weights that it was computed with",
            label="no gradient gets past here",
            help="keep the tensor as it is, and join several with `torch.stack`",
            trace=(
                *(note for note in event.trace if note.site != event.scene.site),
                Note(event.backward.site, f"this {outcome}"),
            ),
            fix=lambda: _fix(event.scene.site),
        )


def _fix(site: Site) -> Patch | None:
    match site.node:
        case tree.Call(tree.Attribute(torch, "tensor"), [tree.Argument(tree.Display() as losses)]):
            if not any(isinstance(each, tree.Call | tree.Constant) for each in losses.items):
                return Patch(
                    "unsafe", "Use `stack`", [replace(site, f"{site.at(torch).text}.stack({site.at(losses).text})")]
                )
    return None

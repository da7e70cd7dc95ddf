from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.modules.structure import ParameterCopyAssigned
from torchlint.fixes.patch import Patch, append, replace_method
from torchlint.flow.events import Note, Site
from torchlint.rules.rule import Context, Report, rule
from torchlint.source import tree


@rule(
    "TL608",
    "unregistered-parameter",
    "A parameter is moved, cast or multiplied after it is made",
    on=ParameterCopyAssigned,
    is_local=True,
)
def check(event: ParameterCopyAssigned, context: Context) -> Iterator[Report]:
    if event.scene.is_possible(event.guard):
        yield Report(
            "error",
            f"`{event.name}` is a plain tensor that is computed from a parameter, and not the parameter",
            label="it is not trained, saved or moved",
            help="do the move or the arithmetic inside `nn.Parameter(...)`",
            trace=(Note(event.copy, "this makes a copy, unless it has nothing to do"),),
            fix=lambda: _fix(event.copy),
        )


def _fix(copy: Site) -> Patch | None:
    match copy.node:
        case tree.Call(tree.Attribute(tree.Call(_, [tree.Argument(data), *_]), _, _, dot)):
            conversion = copy.source.document.text[dot : copy.node.end]
            return Patch(
                "unsafe",
                "Convert the data, and not the parameter",
                [*append(copy.at(data), conversion), replace_method(copy, "")],
            )
    return None

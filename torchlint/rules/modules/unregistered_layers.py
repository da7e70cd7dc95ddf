from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.modules.structure import LayersUnregistered
from torchlint.fixes.patch import Patch, replace
from torchlint.flow.events import Note
from torchlint.rules.rule import Context, Report, rule
from torchlint.source import tree


@rule(
    "TL607",
    "unregistered-layers",
    "A module keeps layers in a plain list or dict",
    on=LayersUnregistered,
    is_local=True,
)
def check(event: LayersUnregistered, context: Context) -> Iterator[Report]:
    container = "ModuleDict" if event.kind == "dict" else "ModuleList"
    if event.scene.is_possible():
        yield Report(
            "error",
            f"`{event.name}` is a plain {event.kind}, so the module doesn't know of what is in it",
            label="these weights are not trained, saved or moved",
            help=f"use `nn.{container}`" if event.holds_only_layers else "use `nn.ModuleList` or `nn.ParameterList`",
            trace=(Note(event.layer, "this has weights"),) if event.layer != event.scene.site else (),
            fix=lambda: _fix(event),
        )


def _fix(event: LayersUnregistered) -> Patch | None:
    site = event.scene.site
    value = site.node.value if isinstance(site.node, tree.Assign) else None
    is_a_list = isinstance(value, tree.Display | tree.Comprehension) and value.kind == "list"
    match site.source.scope(site.source.scope(site.node)):
        case tree.ClassDef(_, _, [tree.Argument(tree.Attribute(nn, "Module"))]):
            if value and is_a_list and event.holds_only_layers and not event.is_added_to_a_list:
                wrapped = f"{site.at(nn).text}.ModuleList({site.at(value).text})"
                return Patch("unsafe", "Use `nn.ModuleList`", [replace(site.at(value), wrapped)])
    return None

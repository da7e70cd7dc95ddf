from __future__ import annotations

from collections.abc import Iterator

from torchlint.fixes.imports import module_name
from torchlint.fixes.patch import Patch, replace
from torchlint.flow.events import Note
from torchlint.library.structure import LayersUnregistered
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
    if event.scene.possible():
        yield Report(
            "error",
            f"`{event.name}` is a plain {event.kind}, so the module doesn't know of what is in it",
            label="these weights are not trained, saved or moved",
            help=f"use `nn.{container}`" if event.holds_only_layers else "use `nn.ModuleList` or `nn.ParameterList`",
            trace=(Note(event.layer, "this has weights"),) if event.layer != event.scene.site else (),
            fix=lambda: _fix(event, container),
        )


def _fix(event: LayersUnregistered, container: str) -> Patch | None:
    site = event.scene.site
    value = site.node.value if isinstance(site.node, tree.Assign) else None
    if not event.holds_only_layers or not isinstance(value, tree.Display | tree.Comprehension | tree.DictDisplay):
        return None
    if event.kind not in ("list", "dict") or (torch := module_name(site, "torch")) is None:
        return None
    wrapped = replace(site.at(value), f"{torch.name}.nn.{container}({site.at(value).text})")
    return Patch("unsafe", f"Use `nn.{container}`", [*torch.splices, wrapped])

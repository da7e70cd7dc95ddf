from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.modules.identities import IdentityLacksAttribute
from torchlint.flow.events import Note
from torchlint.flow.logic import ALWAYS
from torchlint.rules.rule import Context, Report, rule


@rule("TL622", "attribute-of-identity", "A layer's attribute is read from an `nn.Identity`", on=IdentityLacksAttribute)
def check(event: IdentityLacksAttribute, context: Context) -> Iterator[Report]:
    if not event.scene.handlers and event.is_evident:
        is_certain = event.guard == ALWAYS
        yield Report(
            "error" if is_certain else "warning",
            f"this layer {'is' if is_certain else 'may be'} an `nn.Identity`, which has no `{event.name}`",
            label="raises AttributeError",
            help="test for `nn.Identity` first, or take the value from something that is always there",
            trace=(Note(event.made, "it takes the layer's place here"),),
            cause=event.made,
        )

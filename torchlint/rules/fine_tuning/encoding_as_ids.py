from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.api.compatibility import is_behind_a_version_check
from torchlint.detectors.fine_tuning.encodings import EncodingGivenAsIds
from torchlint.fixes.arguments import operand, siblings
from torchlint.fixes.patch import Patch, add_argument, append, replace
from torchlint.flow.events import Note
from torchlint.library.core.versions import CHAT_TEMPLATE_GIVES_IDS, Share
from torchlint.rules.rule import Context, Report, rule
from torchlint.rules.wording import quoted
from torchlint.source import tree


@rule("TL260", "encoding-as-ids", "A tokenizer's whole output is given where a model takes ids", on=EncodingGivenAsIds)
def check(event: EncodingGivenAsIds, context: Context) -> Iterator[Report]:
    works = context.versions.share(CHAT_TEMPLATE_GIVES_IDS) if event.was_a_tensor else Share.NONE
    if works is Share.ALL or not event.scene.is_inevitable(event.guard) or event.scene.error_is_expected:
        return
    if event.was_a_tensor and is_behind_a_version_check(event, context.analysis):
        return
    since = f" from transformers {CHAT_TEMPLATE_GIVES_IDS.version} on" * event.was_a_tensor
    yield Report(
        "error" if works is Share.NONE else "warning",
        f"{quoted(event.written, 'the input')} is a dict of tensors{since}, and the model takes the ids alone",
        label="raises AttributeError or TypeError",
        help="pass `return_dict=False` to `apply_chat_template`, or `True` and unpack the result with `**`"
        if event.was_a_tensor
        else "unpack it with `**`",
        trace=(Note(event.made, f"this gives a `BatchEncoding`{since}"),),
        fix=lambda: _ask_for_ids(event) if event.was_a_tensor else _unpack(event),
    )


def _ask_for_ids(event: EncodingGivenAsIds) -> Patch | None:
    """The rest of the code is written for a tensor too."""
    is_here = event.made.source is event.scene.site.source and isinstance(event.made.node, tree.Call)
    return Patch("unsafe", "Ask for the ids alone", add_argument(event.made, "return_dict=False")) if is_here else None


def _unpack(event: EncodingGivenAsIds) -> Patch | None:
    if event.written is None:
        return None
    given = event.written.parent
    others = [each for each in siblings(given) if each is not given.node]
    if any(each.keyword in (None, "attention_mask", "token_type_ids") for each in others):
        return Patch("unsafe", "Pass its ids", append(event.written, ".input_ids"))
    return Patch("unsafe", "Unpack it", [replace(given, f"**{operand(event.written)}")])

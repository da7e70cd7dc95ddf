"""Changes to arguments that no signature shows: deprecations, and keywords that are taken out of `**kwargs`."""

from __future__ import annotations

import re
from functools import cache

from torchlint.library.api.changes import Change

_LOADER = r"transformers\.(AutoModel\w*|\w+For[A-Z]\w+|\w+Model)\.from_pretrained"
_BUILDER = r"torchvision\.models\.(\w+\.)*[a-z]\w+"
_LOSS = r"torch\.nn\.(\w+Loss|functional\.(\w+_loss|\w*cross_entropy\w*|kl_div))"

# The weights that `pretrained=True` stands for, by the builder's name. They are often not the `DEFAULT` ones.
_LEGACY_WEIGHTS = (
    (r"(\w+\.)?get_\w+", None),  # `get_model` builds any kind
    (r"(quantization|optical_flow)\..*|.*(_128gf|vit_h_14)", None),
    (r"detection\.(\w+\.)?(fasterrcnn|maskrcnn|retinanet|fcos|ssd)\w+", "COCO_V1"),
    (r"segmentation\.(\w+\.)?(fcn|deeplabv3|lraspp)_\w+", "COCO_WITH_VOC_LABELS_V1"),
    (r"video\.(\w+\.)?\w+", "KINETICS400_V1"),
    (r"(?!detection|segmentation)(\w+\.)?[a-z]\w+", "IMAGENET1K_V1"),
)

CHANGED_ARGUMENTS = (
    *(
        Change(
            rf"torch\.utils\.checkpoint\.{name}",
            deprecated=deprecated,
            keyword="use_reentrant",
            is_omitted=True,
            successor_added=since,
            advice="pass `use_reentrant=False`, which torch recommends, or `True` to keep what it does now",
        )
        for name, deprecated, since in (("checkpoint", "2.1", "1.11"), ("checkpoint_sequential", "2.2", "2.0"))
    ),
    Change(
        r"torch\.optim\.lr_scheduler\.[A-Z]\w+",
        deprecated="2.2",
        removed="2.7",
        keyword="verbose",
        advice="drop it, and print `get_last_lr()` where you want to see the rate",
    ),
    *(
        Change(_LOSS, deprecated="1.0", keyword=name, successor="reduction", is_quiet_for_none=True)
        for name in ("size_average", "reduce")
    ),
    Change(
        r"torch\.autograd\.Variable",
        deprecated="1.0",
        keyword="volatile",
        advice="it has no effect: run the model under `torch.no_grad()`",
    ),
    Change(_BUILDER, deprecated="0.13", keyword="pretrained", successor="weights", successor_added="0.13"),
    Change(
        _BUILDER, deprecated="0.13", keyword="pretrained_backbone", successor="weights_backbone", successor_added="0.13"
    ),
    Change(_BUILDER, added="0.13", keyword="weights"),
    *(
        Change(
            _LOADER,
            deprecated="4.38",
            removed="5.0",
            keyword=name,
            advice=f"pass `quantization_config=BitsAndBytesConfig({name}=True)`",
        )
        for name in ("load_in_8bit", "load_in_4bit")
    ),
    Change(
        _LOADER,
        deprecated="4.31",
        removed="5.0",
        keyword="use_auth_token",
        successor="token",
        successor_added="4.32",
        is_renamed=True,
    ),
    Change(
        _LOADER,
        deprecated="4.36",
        removed="4.53",
        keyword="use_flash_attention_2",
        successor_added="4.36",
        advice='pass `attn_implementation="flash_attention_2"`',
    ),
    Change(
        _LOADER, deprecated="4.56", keyword="torch_dtype", successor="dtype", successor_added="4.56", is_renamed=True
    ),
    Change(_LOADER, added="4.56", keyword="dtype", advice="pass `torch_dtype=`"),
)


@cache
def argument_changes(function: str) -> tuple[Change, ...]:
    return tuple(change for change in CHANGED_ARGUMENTS if re.fullmatch(change.name, function))


def legacy_weights(builder: str) -> str | None:
    name = builder.removeprefix("torchvision.models.")
    return next((weights for pattern, weights in _LEGACY_WEIGHTS if re.fullmatch(pattern, name)), None)

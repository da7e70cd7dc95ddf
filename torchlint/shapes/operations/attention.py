"""Attention layers and transformers. As in `layers.py`, a rule gives the layer's `forward`."""

from __future__ import annotations

from typing import Any

from torchlint.shapes.fitting import Fit, Misfit, Undecided
from torchlint.shapes.operations.arithmetic import same
from torchlint.shapes.operations.layers import Forward, check_divides, check_features, sequence
from torchlint.shapes.shape import Shape
from torchlint.shapes.sizes import Size, differ

_POSITION_OF_BATCH_FIRST = 4  # among the options of an encoder or a decoder layer


def _batch_and_length(input: Any, batch_first: Any) -> tuple[Size, Size] | None:
    if isinstance(input, Shape) and input.rank == 3 and batch_first in (True, False):
        return input.sizes[1 - batch_first], input.sizes[int(batch_first)]
    return None


def _check_pair(query: Shape, key: Any, batch_first: Any, mask: Any = None, padding: Any = None) -> None:
    """The queries against the keys, and the two masks against both."""
    asking, answering = _batch_and_length(query, batch_first), _batch_and_length(key, batch_first)
    if asking is None or answering is None:
        return
    reading = f"with `batch_first={batch_first}`, the batch is axis {1 - batch_first}"
    if differ(asking[0], answering[0]):
        raise Misfit("operands", f"{{operation}} needs batches of one size, and gets {query} and {key}", reading)
    for name, given, sizes in (("a padding mask", padding, answering), ("a mask", mask, (asking[1], answering[1]))):
        if isinstance(given, Shape) and given.rank == 2 and any(map(differ, given.sizes, sizes)):
            message = f"{{operation}} needs {name} of {Shape(sizes)} for {key}, and gets {given}"
            raise Misfit("operands", message, reading, raises="AssertionError or RuntimeError")


def attention_layer(
    fit: Fit, embed_dim: Size, num_heads: Size, dropout: Any = 0, bias: Any = True, add_bias_kv: Any = False,
    add_zero_attn: Any = False, kdim: Any = None, vdim: Any = None, batch_first: Any = False,
) -> Forward:  # fmt: skip
    check_divides(num_heads, embed_dim, "heads", "features", "AssertionError")

    def forward(
        query: Shape, key: Shape, value: Shape, key_padding_mask: Any = None, need_weights: Any = True,
        attn_mask: Any = None, average_attn_weights: Any = True, is_causal: Any = False,
    ) -> Any:  # fmt: skip
        for given, width, parameter in ((key, kdim, "kdim"), (value, vdim, "vdim")):
            if width is None and given != query:
                check_features(fit, fit.trailing(given, 2, "layout"), -1, embed_dim, parameter, "features")
        query = sequence(fit, query, embed_dim, "embed_dim", batch_first)
        _check_pair(query, key, batch_first, attn_mask if is_causal is False else None, key_padding_mask)
        return same(fit, query), None

    return forward


def _batch_first(options: tuple[Any, ...], batch_first: Any) -> Any:
    return options[_POSITION_OF_BATCH_FIRST] if len(options) > _POSITION_OF_BATCH_FIRST else batch_first


def encoder_layer(
    fit: Fit, d_model: Size, nhead: Size, *options: Any, batch_first: Any = False, **keywords: Any
) -> Forward:
    check_divides(nhead, d_model, "heads", "features", "AssertionError")
    order = _batch_first(options, batch_first)

    # A `TransformerEncoder` hands its own arguments on, and calls the second one `mask`.
    def forward(
        src: Shape, src_mask: Any = None, src_key_padding_mask: Any = None, is_causal: Any = False, *, mask: Any = None
    ) -> Shape:
        src = sequence(fit, src, d_model, "d_model", order)
        _check_pair(src, src, order, (src_mask or mask) if is_causal is False else None, src_key_padding_mask)
        return same(fit, src)

    return forward


def decoder_layer(
    fit: Fit, d_model: Size, nhead: Size, *options: Any, batch_first: Any = False, **keywords: Any
) -> Forward:
    check_divides(nhead, d_model, "heads", "features", "AssertionError")
    order = _batch_first(options, batch_first)

    def forward(
        tgt: Shape, memory: Any, tgt_mask: Any = None, memory_mask: Any = None, tgt_key_padding_mask: Any = None,
        memory_key_padding_mask: Any = None, *hints: Any, **keyed_hints: Any,
    ) -> Shape:  # fmt: skip
        tgt = sequence(fit, tgt, d_model, "d_model", order)
        _check_pair(tgt, tgt, order, padding=tgt_key_padding_mask)  # a causal `tgt_mask` may go unread
        _check_pair(tgt, memory, order, None if hints or keyed_hints else memory_mask, memory_key_padding_mask)
        return same(fit, tgt)

    return forward


def transformer(
    fit: Fit, d_model: Size = 512, nhead: Size = 8, *options: Any, batch_first: Any = False, **keywords: Any
) -> Forward:
    if len(options) > 5 or "custom_encoder" in keywords or "custom_decoder" in keywords:
        raise Undecided
    check_divides(nhead, d_model, "heads", "features", "AssertionError")

    def forward(src: Shape, tgt: Shape, *masks: Any, src_key_padding_mask: Any = None, **others: Any) -> Shape:
        src, tgt = (sequence(fit, each, d_model, "d_model", batch_first) for each in (src, tgt))
        _check_pair(tgt, src, batch_first, padding=src_key_padding_mask)
        return same(fit, tgt)

    return forward

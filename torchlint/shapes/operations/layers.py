"""Layers with weights. A rule takes the constructor's arguments, and gives the layer's `forward`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torchlint.shapes.fitting import Fit, Misfit, Undecided
from torchlint.shapes.operations.arithmetic import same
from torchlint.shapes.operations.reading import as_size
from torchlint.shapes.shape import CONTIGUOUS, Opaque, Shape
from torchlint.shapes.sizes import Channels, OneOutput, Polynomial, Size, differ, is_batch, quotient, sign, unknown

Forward = Callable[..., Any]


def weighted(forward: Forward, *sizes: Size) -> Forward:
    """Gives the layer a `weight` of these sizes."""
    vars(forward)["weight"] = Shape(sizes)
    return forward


def check_divides(divisor: Size, size: Size, parts: str, whole: str, raises: str = "RuntimeError") -> None:
    if isinstance(divisor, int) and isinstance(size, int) and divisor > 0 and size % divisor:
        nearest = min(
            (each for each in range(1, min(size, 256) + 1) if size % each == 0), key=lambda e: abs(e - divisor)
        )
        advice = f"it would fit with {nearest} {parts}, or with {size + -size % divisor} {whole}"
        raise Misfit(
            "divisor", f"{{operation}} can't share {size} {whole} among {divisor} {parts}", advice, raises=raises
        )


def check_features(fit: Fit, input: Shape, position: int, expected: Size, parameter: str | None, what: str) -> None:
    actual, expected = input.sizes[position], fit.size(expected)
    # An axis isn't empty, so a size that is larger by one of them is another size.
    is_apart = actual != expected and any(sign(expected - actual - each) in (0, 1) for each in input.sizes if each != 0)
    if not (is_apart and actual == 1) and fit.equal(actual, expected):
        return
    message = f"{{operation}} expects {expected} {what}, and gets {actual} in {input}"
    is_one_sample = input.rank == 2 and position == -1 and isinstance(input.sizes[0], Channels)
    if is_one_sample and input.sizes[0] * actual == expected:
        advice = "if that is one sample, give it a batch axis with `unsqueeze(0)` before it is flattened"
        raise Misfit("layout", message, advice, actual, expected)
    is_known = parameter and "?" not in str(actual)
    advice = f"it would fit with `{parameter}={actual}`" if is_known else "make the two sizes agree"
    raise Misfit("layer", message, advice, actual, expected, parameter)


def _projected(fit: Fit, input: Shape, expected: Size, parameter: str | None, size: Size) -> Shape:
    input = fit.trailing(input, 1, "layout")
    check_features(fit, input, -1, expected, parameter, "features")
    return input.computed(*input.sizes[:-1], size, layout=CONTIGUOUS)


def linear_layer(fit: Fit, in_features: Size, out_features: Size, bias: Any = True) -> Forward:
    def forward(input: Shape) -> Shape:
        return _projected(fit, input, in_features, "in_features", OneOutput(1) if out_features == 1 else out_features)

    return weighted(forward, out_features, in_features)


def lazy_linear_layer(fit: Fit, out_features: Size, bias: Any = True) -> Forward:
    return linear_layer(fit, unknown(), out_features)


def linear(fit: Fit, input: Shape, weight: Shape, bias: Any = None) -> Shape:
    if weight.rank == 1:
        raise Undecided
    size, expected = fit.ranked(weight, 2).sizes
    return _projected(fit, input, expected, None, size)


def bilinear_layer(fit: Fit, in1_features: Size, in2_features: Size, out_features: Size, bias: Any = True) -> Forward:
    def forward(input1: Shape, input2: Shape) -> Shape:
        _projected(fit, input2, in2_features, "in2_features", out_features)
        return same(fit, _projected(fit, input1, in1_features, "in1_features", out_features))

    return weighted(forward, out_features, in1_features, in2_features)


def _looked_up(input: Shape, rows: Size, width: Size) -> Shape:
    if input.reaches(rows):
        message = f"{{operation}} has {rows} rows, and gets indices up to {input.highest}"
        advice = "give it a row for each index, from 0 to the highest"
        raise Misfit("index", message, advice, raises="IndexError")
    return input.computed(*input.sizes, width, layout=CONTIGUOUS)


def embedding_layer(fit: Fit, num_embeddings: Size, embedding_dim: Size, *options: Any, **keywords: Any) -> Forward:
    def forward(input: Shape) -> Shape:
        return _looked_up(input, num_embeddings, embedding_dim)

    return weighted(forward, num_embeddings, embedding_dim)


def embedding(fit: Fit, input: Shape, weight: Shape, *options: Any, **keywords: Any) -> Shape:
    return _looked_up(input, *fit.ranked(weight, 2).sizes)


def _by_channel(fit: Fit, input: Shape, channels: Size, parameter: str) -> Shape:
    input = fit.closed(input)
    may_be_last = len(input.sizes) > 2 and not isinstance(input.sizes[1], Channels)
    if may_be_last and input.sizes[-1] == fit.size(channels) and differ(input.sizes[1], input.sizes[-1]):
        message = f"{{operation}} needs its {channels} channels on axis 1, and {input} has them last"
        raise Misfit("layout", message, "move them with `movedim(-1, 1)`", input.sizes[1], channels)
    check_features(fit, input, 1, channels, parameter, "channels")
    return same(fit, fit.shape(input))


def batch_norm_layer(
    least: int, most: int, fit: Fit, num_features: Size, eps: Any = 0, momentum: Any = 0, affine: Any = True,
    track_running_stats: Any = True, *options: Any, **keywords: Any,
) -> Forward:  # fmt: skip
    def forward(input: Shape) -> Shape:
        input = fit.ranked(input, least, most, "layout")
        is_sized = affine is True or track_running_stats is True
        return _by_channel(fit, input, num_features, "num_features") if is_sized else same(fit, input)

    return weighted(forward, num_features)


def group_norm_layer(
    fit: Fit, num_groups: Size, num_channels: Size, eps: Any = 0, affine: Any = True, bias: Any = True
) -> Forward:
    check_divides(num_groups, num_channels, "groups", "channels", "ValueError")

    def forward(input: Shape) -> Shape:
        input = fit.trailing(input, 2, "layout")
        return _by_channel(fit, input, num_channels, "num_channels") if affine is True else same(fit, input)

    return weighted(forward, num_channels)


def layer_norm_layer(fit: Fit, normalized_shape: Any, *options: Any, **keywords: Any) -> Forward:
    """An unknown is taken for one size, as it nearly always is. A tuple would meet no other layer's size."""
    sizes = [as_size(each) for each in (normalized_shape if type(normalized_shape) is tuple else [normalized_shape])]

    def forward(input: Shape) -> Shape:
        if type(normalized_shape) is not tuple and not isinstance(normalized_shape, int | Polynomial | Opaque):
            return same(fit, input)
        input = fit.trailing(input, len(sizes), "layout")
        for position, size in enumerate(sizes, -len(sizes)):
            check_features(fit, input, position, size, "normalized_shape" if len(sizes) == 1 else None, "features")
        return same(fit, fit.shape(input))

    return forward if isinstance(normalized_shape, Opaque) else weighted(forward, *sizes)


def gated_linear_unit(fit: Fit, input: Shape, dim: Any = -1) -> Shape:
    input, position = fit.axis(input, dim)
    check_divides(2, input.sizes[position], "halves", "features")
    return same(fit, input.with_size(position, quotient(input.sizes[position], 2)))


def sequence(fit: Fit, input: Shape, expected: Size, parameter: str, batch_first: Any) -> Shape:
    input = fit.ranked(input, 2, 3, "layout")
    check_features(fit, input, -1, expected, parameter, "features")
    if input.rank == 3 and batch_first in (True, False):
        time, batch = input.sizes[int(batch_first)], input.sizes[1 - batch_first]
        if is_batch(time) and not is_batch(batch) and batch != 1:
            message = (
                f"{{operation}} has `batch_first={batch_first}`, so it takes the batch of {input} for the sequence"
            )
            advice = f"pass `batch_first={not batch_first}`"
            fit.warning = Misfit("batch first", message, advice, raises=None, is_certain=False)
    return fit.shape(input)


def recurrent_layer(
    states: int, fit: Fit, input_size: Size, hidden_size: Size, num_layers: Size = 1, *options: Any,
    bias: Any = True, batch_first: Any = False, dropout: Any = 0, bidirectional: bool = False, proj_size: Any = 0,
    nonlinearity: Any = None,
) -> Forward:  # fmt: skip
    if options:
        raise Undecided
    directions, width = 1 + bidirectional, hidden_size if proj_size == 0 else unknown()

    def forward(input: Shape, hx: Any = None) -> Any:
        input = sequence(fit, input, input_size, "input_size", batch_first)
        batch = input.sizes[1 - batch_first] if input.rank == 3 and batch_first in (True, False) else unknown()
        state = Shape((num_layers * directions, *[batch] * (input.rank != 2), width))
        given = hx[0] if type(hx) is tuple and hx else hx
        if isinstance(given, Shape) and given.rank == state.rank == input.rank:
            _check_state(fit, given, state)
        output = input.computed(*input.sizes[:-1], width * directions)
        return output, (state, state.with_size(-1, hidden_size)) if states == 2 else state

    return forward


def _check_state(fit: Fit, given: Shape, state: Shape) -> None:
    for actual, expected in zip(given.sizes, state.sizes, strict=True):
        if not fit.equal(actual, expected):
            message = f"{{operation}} needs a state of {state}, and gets {given}"
            advice = "a state is (layers * directions, batch, hidden size), also with `batch_first`"
            raise Misfit("layer", message, advice, actual, expected)


def recurrent_cell(
    states: int, fit: Fit, input_size: Size, hidden_size: Size, *options: Any, **keywords: Any
) -> Forward:
    def forward(input: Shape, hx: Any = None) -> Any:
        state = _projected(fit, fit.ranked(input, 1, 2, "layout"), input_size, "input_size", hidden_size)
        given = hx[0] if type(hx) is tuple and hx else hx
        if isinstance(given, Shape) and given.rank and state.rank == 2:
            check_features(fit, fit.ranked(given, 1, 2, "layout"), -1, hidden_size, "hidden_size", "features of state")
        return (state, state) if states == 2 else state

    return forward

"""Convolutions, pooling and resizing, as functions and as layers. A layer's rule gives its `forward`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from torchlint.shapes.fitting import Fit, Misfit, Undecided
from torchlint.shapes.operations.layers import check_divides, check_features, weighted
from torchlint.shapes.operations.reading import as_size, extent, for_each_axis
from torchlint.shapes.operations.reshaping import pad
from torchlint.shapes.operations.strides import if_contiguous
from torchlint.shapes.shape import Shape
from torchlint.shapes.sizes import Channels, Size, floor_quotient, product, quotient, unknown

Forward = Callable[..., Any]


def _with_channels(fit: Fit, input: Shape, count: int) -> Shape:
    return fit.ranked(input, count + 1, count + 2, "layout")


def _for_each_size(input: Shape, count: int, options: Sequence[Any], formula: Callable[..., Size]) -> list[Size]:
    """Of the last `count` axes. Each gets its own number of each option, and is unknown unless all are constants."""
    rows = zip(input.sizes[-count:], zip(*(for_each_axis(each, count) for each in options), strict=True), strict=True)
    return [formula(size, *row) if all(type(each) is int for each in row) else unknown() for size, row in rows]


def _windows(input: Shape, count: int, options: Sequence[Any], ceil_mode: Any = False) -> list[Size]:
    def windows(size: Size, kernel: int, stride: int, padding: int, dilation: int) -> Size:
        room = size + 2 * padding - dilation * (kernel - 1) - 1
        if ceil_mode is True and stride > 0 and isinstance(room, int) and isinstance(size, int):
            most = -(-room // stride) + 1
            return most - ((most - 1) * stride >= size + padding)  # none starts in the padding
        if ceil_mode is not False:
            return unknown()
        if isinstance(room, int) and room < 0 and size:
            message = f"{{operation}} has a window of {kernel}, and {input} is smaller than that"
            raise Misfit("layer", message, "use a larger input, padding, or fewer layers that shrink it")
        return floor_quotient(room, stride) + 1

    return _for_each_size(input, count, options, windows)


def _checked_channels(fit: Fit, input: Shape, count: int, channels: Size, parameter: str | None) -> Shape:
    input = _with_channels(fit, input, count)
    actual, channels = input.sizes[-count - 1], fit.size(channels)
    if input.sizes[-1] == channels and not isinstance(actual, Channels) and not fit.equal(actual, channels):
        order = "0, " * (input.rank == count + 2) + ", ".join(map(str, _channels_first(input, count)))
        message = f"{{operation}} needs its {channels} channels first, and {input} has them last"
        raise Misfit("layout", message, f"move them with `permute({order})`", actual, channels)
    if input.rank == count + 1 and channels == 1 and not fit.equal(actual, channels):
        message = f"{{operation}} takes {input} for one sample with {actual} channels, and needs 1"
        raise Misfit("layout", message, "if that is a batch, add its channel with `unsqueeze(1)`", actual, channels)
    check_features(fit, input, -count - 1, channels, parameter, "channels")
    return fit.shape(input)


def _channels_first(input: Shape, count: int) -> list[int]:
    last = max(len(input.sizes), count + 1) - 1
    return [last, *range(last - count, last)]


def _convolved(input: Shape, count: int, channels: Size, options: Sequence[Any]) -> Shape:
    kernel, stride, padding, dilation = options
    padding = 0 if padding == "valid" else padding
    sizes = input.sizes[-count:] if padding == "same" else _windows(input, count, (kernel, stride, padding, dilation))
    channels = Channels(channels) if isinstance(channels, int) else channels
    return input.computed(*input.sizes[: -count - 1], channels, *sizes, layout=if_contiguous(input))


def _spread(size: Size, kernel: int, stride: int, padding: int, extra: int, dilation: int) -> Size:
    return (size - 1) * stride - 2 * padding + dilation * (kernel - 1) + extra + 1


def _kernel(kernel_size: Any, count: int) -> list[Size]:
    return [unknown() if each is None else each for each in for_each_axis(kernel_size, count)]


def conv_layer(
    count: int, fit: Fit, in_channels: Size, out_channels: Size, kernel_size: Any, stride: Any = 1, padding: Any = 0,
    dilation: Any = 1, groups: Size = 1, bias: Any = True, padding_mode: Any = None,
) -> Forward:  # fmt: skip
    check_divides(groups, in_channels, "groups", "input channels", "ValueError")
    check_divides(groups, out_channels, "groups", "output channels", "ValueError")

    def forward(input: Shape) -> Shape:
        input = _checked_channels(fit, input, count, in_channels, "in_channels")
        return _convolved(input, count, out_channels, (kernel_size, stride, padding, dilation))

    return weighted(forward, out_channels, quotient(in_channels, groups), *_kernel(kernel_size, count))


def lazy_conv_layer(count: int, fit: Fit, out_channels: Size, *options: Any, **keywords: Any) -> Forward:
    def forward(input: Shape) -> Shape:
        input = _with_channels(fit, input, count)
        return input.computed(*input.sizes[: -count - 1], out_channels, *(unknown() for _ in range(count)))

    return forward


def transposed_conv_layer(
    count: int, fit: Fit, in_channels: Size, out_channels: Size, kernel_size: Any, stride: Any = 1, padding: Any = 0,
    output_padding: Any = 0, groups: Size = 1, bias: Any = True, dilation: Any = 1, padding_mode: Any = None,
) -> Forward:  # fmt: skip
    def forward(input: Shape, output_size: Any = None) -> Shape:
        input = _checked_channels(fit, input, count, in_channels, "in_channels")
        extra = output_padding if output_size is None else None
        sizes = _for_each_size(input, count, (kernel_size, stride, padding, extra, dilation), _spread)
        return input.computed(*input.sizes[: -count - 1], out_channels, *sizes)

    return weighted(forward, in_channels, quotient(out_channels, groups), *_kernel(kernel_size, count))


def conv(
    count: int, fit: Fit, input: Shape, weight: Shape, bias: Any = None, stride: Any = 1, padding: Any = 0,
    dilation: Any = 1, groups: Size = 1,
) -> Shape:  # fmt: skip
    if weight.rank not in (None, count + 2):
        raise Undecided  # the kernel goes by the weight's rank, whatever the function is called
    channels, per_group, *kernel = fit.ranked(weight, count + 2).sizes
    input = _checked_channels(fit, input, count, per_group * groups, None)
    return _convolved(input, count, channels, (tuple(kernel), stride, padding, dilation))._replace(layout=None)


def pool(
    count: int, fit: Fit, input: Shape, kernel_size: Any, stride: Any = None, padding: Any = 0, dilation: Any = 1,
    ceil_mode: Any = False, return_indices: bool = False,
) -> Shape | tuple[Shape, Shape]:  # fmt: skip
    input = _with_channels(fit, input, count)
    sizes = _windows(input, count, (kernel_size, stride or kernel_size, padding, dilation), ceil_mode)
    result = input.computed(*input.sizes[:-count], *sizes, layout=if_contiguous(input))
    return (result, result) if return_indices else result


def pool_as_a_layer(
    count: int, fit: Fit, input: Shape, kernel_size: Any, stride: Any = None, padding: Any = 0, dilation: Any = 1,
    return_indices: bool = False, ceil_mode: Any = False,
) -> Any:  # fmt: skip
    return pool(count, fit, input, kernel_size, stride, padding, dilation, ceil_mode, return_indices)


def average_pool(
    count: int, fit: Fit, input: Shape, kernel_size: Any, stride: Any = None, padding: Any = 0, ceil_mode: Any = False,
    count_include_pad: Any = True, divisor_override: Any = None,
) -> Any:  # fmt: skip
    return pool(count, fit, input, kernel_size, stride, padding, 1, ceil_mode)


def adaptive_pool(count: int, fit: Fit, input: Shape, output_size: Any, return_indices: bool = False) -> Any:
    input = fit.trailing(input, count, "layout")
    wanted = output_size if type(output_size) is tuple and len(output_size) == count else [output_size] * count
    known = for_each_axis(output_size, count)
    sizes = [
        old if given is None else unknown() if size is None else size
        for old, given, size in zip(input.sizes[-count:], wanted, known, strict=True)
    ]
    result = input.computed(*input.sizes[:-count], *sizes)
    return (result, result) if return_indices else result


def interpolate(
    fit: Fit, input: Shape, size: Any = None, scale_factor: Any = None, *options: Any, **keywords: Any
) -> Shape:
    for given in (size, scale_factor):
        if type(given) is tuple and not (wanted := extent(fit, (given,))).lead:
            input = fit.ranked(input, len(wanted.sizes) + 2, kind="layout")
    input = fit.closed(fit.ranked(input, 3, 5, "layout"))
    count = len(input.sizes) - 2
    if size is not None:
        return Shape((*input.sizes[:2], *_kernel(size if type(size) in (int, tuple) else None, count)))
    scales = scale_factor if type(scale_factor) is tuple else [scale_factor] * count
    return Shape((*input.sizes[:2], *map(_scaled, input.sizes[2:], scales)))


def _scaled(size: Size, scale: Any) -> Size:
    if not isinstance(scale, int | float):
        return unknown()
    return size * int(scale) if scale == int(scale) else int(size * scale) if isinstance(size, int) else unknown()


def pixel_shuffle(fit: Fit, input: Shape, upscale_factor: Size) -> Shape:
    *batch, channels, height, width = (input := fit.trailing(input, 3, "layout")).sizes
    check_divides(area := upscale_factor * upscale_factor, channels, "pixels for each one", "channels")
    return input.computed(*batch, quotient(channels, area), height * upscale_factor, width * upscale_factor)


def pixel_unshuffle(fit: Fit, input: Shape, downscale_factor: Size) -> Shape:
    *batch, channels, height, width = (input := fit.trailing(input, 3, "layout")).sizes
    smaller = (floor_quotient(each, downscale_factor) for each in (height, width))
    return input.computed(*batch, product([channels, downscale_factor, downscale_factor]), *smaller)


def grid_sample(fit: Fit, input: Shape, grid: Shape, *options: Any, **keywords: Any) -> Shape:
    input = fit.closed(fit.ranked(input, 4, 5))
    return Shape((*input.sizes[:2], *fit.ranked(grid, len(input.sizes)).sizes[1:-1]))


def padded(count: int, fit: Fit, input: Shape, padding: Any, value: Any = None) -> Shape:
    if type(padding) is not tuple:
        padding = (padding,) * (2 * count) if isinstance(padding, int) else tuple(map(as_size, [None] * (2 * count)))
    return pad(fit, input, padding)


def backbone(fit: Fit, x: Shape, features: Size) -> Shape:
    """From a batch of colour images to a row of features for each."""
    x = _checked_channels(fit, x, 2, 3, None)
    return Shape((fit.ranked(x, 4, kind="layout").sizes[0], features))

"""torchvision's transforms. Until it becomes a tensor, an image has the shape that it will then have."""

from __future__ import annotations

from typing import Any

from torchlint.shapes.fitting import Fit, Misfit, Undecided
from torchlint.shapes.operations.reading import for_each_axis
from torchlint.shapes.shape import Shape
from torchlint.shapes.sizes import Size, unknown


def crop(fit: Fit, input: Shape, size: Any, *options: Any, **keywords: Any) -> Shape:
    input = fit.trailing(input, 2)
    return input.computed(*input.sizes[:-2], *(unknown() if each is None else each for each in for_each_axis(size, 2)))


def resize(fit: Fit, input: Shape, size: Any, *options: Any, **keywords: Any) -> Shape:
    """One number is the length of the shorter side."""
    input = fit.trailing(input, 2)
    is_exact = (type(size) is tuple and len(size) == 2) or input.sizes[-1] == input.sizes[-2]
    return crop(fit, input, size if is_exact and "max_size" not in keywords else None)


def grayscale(fit: Fit, input: Shape, num_output_channels: Size = 1) -> Shape:
    return fit.trailing(input, 3).with_size(-3, num_output_channels)


def rotate(fit: Fit, input: Shape, degrees: Any, *options: Any, expand: Any = False, **keywords: Any) -> Shape:
    return input if expand is False and len(options) < 2 else crop(fit, input, None)


def normalize(fit: Fit, input: Shape, mean: Any, std: Any, inplace: Any = False) -> Shape:
    if input.rank is not None and input.rank < 3:
        raise Undecided
    channels = (input := fit.trailing(input, 3)).sizes[-3]
    if type(mean) is tuple and isinstance(channels, int) and len(mean) not in (1, channels):
        message = f"{{operation}} has {len(mean)} means, and gets an image of {input}"
        raise Misfit("layer", message, f"give it {channels}, one for each channel", channels, len(mean))
    return input.computed(*input.sizes)

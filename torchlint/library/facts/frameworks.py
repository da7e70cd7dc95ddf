"""Other frameworks whose objects have torch's method names."""

from __future__ import annotations

from torchlint.source.parsing import Source, per_source
from torchlint.source.references import imports_package

_WITH_TORCHS_METHODS = ("paddle", "oneflow", "jittor", "mindspore", "megengine", "tinygrad", "mlx", "mxnet", "chainer")


@per_source
def is_for_another_framework(source: Source) -> bool:
    """Then a method such as `backward` or `cuda` shows an object of that one."""
    return any(imports_package(source, each) for each in _WITH_TORCHS_METHODS) and not imports_package(source, "torch")

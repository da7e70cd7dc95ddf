"""The versions that one file's pins of a library allow together."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from itertools import product
from typing import NamedTuple

from packaging.markers import Marker
from packaging.specifiers import SpecifierSet

from torchlint.config.pins.entries import ANY_VERSION, Pin
from torchlint.library.core.versions import is_satisfiable

_PLATFORM_KEYS = ("sys_platform", "platform_system", "os_name", "platform_machine")
_PLATFORMS = (
    ("linux", "Linux", "posix", "x86_64"),
    ("linux", "Linux", "posix", "aarch64"),
    ("darwin", "Darwin", "posix", "x86_64"),
    ("darwin", "Darwin", "posix", "arm64"),
    ("win32", "Windows", "nt", "AMD64"),
)
# Markers are tried on all of these, and never on this machine, so that findings are the same everywhere.
_ENVIRONMENTS = [
    dict(
        zip(_PLATFORM_KEYS, platform, strict=True),
        python_version=f"3.{minor}",
        python_full_version=f"3.{minor}.0",
        implementation_version=f"3.{minor}.0",
        implementation_name="cpython",
        platform_python_implementation="CPython",
        platform_release="0",
        platform_version="",
    )
    for platform in _PLATFORMS
    for minor in range(6, 20)
]


class Combined(NamedTuple):
    ranges: tuple[str, ...]  # any of which may hold
    pins: tuple[Pin, ...]  # those that count
    contradicting: tuple[Pin, ...]


@lru_cache(maxsize=256)
def combine(pins: tuple[Pin, ...]) -> Combined:
    """Pins that hold together intersect. Those for different platforms or groups are alternatives."""
    if any(not pin.group for pin in pins):  # what the package itself requires is all that its users must have
        pins = tuple(pin for pin in pins if not pin.is_extra)
    ranges: list[str] = []
    contradicting: list[Pin] = []
    for together in dict.fromkeys(_installations(pins)):
        required, optional = [pin for pin in together if not pin.group], [pin for pin in together if pin.group]
        if common := _intersection(together) or _intersection([pin for pin in together if pin.overrides]):
            ranges += common
        elif required and optional and _intersection(required) and _intersection(optional):
            ranges += _intersection(required) + _intersection(optional)  # a group may replace a package
        else:
            ranges += (each for pin in together if not pin.is_bare for each in pin.ranges or ANY_VERSION)
            contradicting += (pin for pin in together if pin.ranges and pin.ranges != ANY_VERSION)
    return Combined(tuple(dict.fromkeys(ranges)), pins, tuple(dict.fromkeys(contradicting)))


def _installations(pins: Sequence[Pin]) -> Iterator[tuple[Pin, ...]]:
    """Each set of pins that can be in force at once."""
    has_markers = any(pin.marker for pin in pins)
    for index in range(len(_ENVIRONMENTS) if has_markers else 1):
        active = [pin for pin in pins if not pin.marker or index in _holds_in(pin.marker)]
        groups = dict.fromkeys(pin.group for pin in active if pin.group and not pin.is_bare) or [""]
        yield from filter(None, (tuple(pin for pin in active if pin.group in ("", group)) for group in groups))
    yield from ((pin,) for pin in pins if pin.marker and not _holds_in(pin.marker))  # for an extra, or a rare platform


@cache
def _holds_in(marker: str) -> frozenset[int]:
    with suppress(ValueError, KeyError):
        parsed = Marker(marker)
        return frozenset(index for index, environment in enumerate(_ENVIRONMENTS) if parsed.evaluate(environment))
    return frozenset()


def _intersection(pins: Sequence[Pin]) -> list[str]:
    common = [""] if pins else []
    for pin in pins:
        both = (str(SpecifierSet(a) & SpecifierSet(b)) for a, b in product(common, pin.ranges or ANY_VERSION))
        common = list(filter(is_satisfiable, dict.fromkeys(both)))
    return common

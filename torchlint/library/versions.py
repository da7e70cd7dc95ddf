"""Which releases of each library a project allows, and which releases behave in which way."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cache

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

LIBRARIES = ("torch", "torchvision", "transformers", "accelerate", "peft", "bitsandbytes")


class Share(IntEnum):
    """How many of the allowed releases something holds for. `min` is "and", and `max` is "or"."""

    NONE = 0
    SOME = 1
    ALL = 2


@dataclass(frozen=True)
class Before:
    """The releases of a library before `version`."""

    library: str
    version: str

    def __str__(self) -> str:
        return f"{self.library} before {self.version}"


# Each limit was read off the source of the releases on both sides of it.
LACKS_ASSIGN = Before("torch", "2.1")
UNPICKLES_ANYTHING = Before("torch", "2.6")
SCHEDULES_FIRST = Before("torch", "1.1")
REFUSES_TO_MOVE = {
    4: (Before("transformers", "4.45"), Before("bitsandbytes", "0.43.2")),
    8: (Before("transformers", "5.0"), Before("bitsandbytes", "0.48")),
}
CRASHES_WITHOUT_INDEX = (Before("accelerate", "1.13"), Before("transformers", "5.0"))
GENERATE_LEAVES_INPUTS = Before("transformers", "5.13")
LACKS_WEIGHTS_ONLY = Before("torch", "1.13")


@dataclass(frozen=True)
class Versions:
    allowed: Mapping[str, str] = field(default_factory=dict)  # library -> version specifier

    def share(self, releases: Before) -> Share:
        allowed, limit = SpecifierSet(self.allowed.get(releases.library, "")), Version(releases.version)
        bounds = [releases.version, "0", *(specifier.version.removesuffix(".*") for specifier in allowed)]
        probes = [probe for bound in bounds for probe in _around(bound) if allowed.contains(probe, prereleases=True)]
        answers = {Version(probe.base_version) < limit for probe in probes}
        return Share.SOME if len(answers) != 1 else Share.ALL if True in answers else Share.NONE


def _around(bound: str) -> list[Version]:
    try:
        version = Version(bound)
    except InvalidVersion:
        return []
    release = (*version.release, 0, 0)[:3]
    return [version, Version(".".join(map(str, (*release, 1))))]


def with_companions(versions: Versions) -> Versions:
    """Each series of torchvision requires one series of torch, so a pin of one of them pins the other."""
    for pinned, other, side in (("torch", "torchvision", 0), ("torchvision", "torch", 1)):
        if versions.allowed.get(pinned) and not versions.allowed.get(other):
            return Versions({**versions.allowed, other: _companion_range(pinned, versions.allowed[pinned], side)})
    return versions


@cache
def _companion_range(library: str, allowed: str, side: int) -> str:
    shares = [(pair[1 - side], Versions({library: allowed}).share(Before(library, pair[side]))) for pair in _COMPANIONS]
    lower = [f">={series}" for series, share in shares if share is Share.NONE]
    upper = [f"<{series}" for series, share in shares if share is Share.ALL]
    return ",".join([*lower[-1:], *upper[:1]])


# (torch, torchvision)
_COMPANIONS = [(f"1.{n}", f"0.{n + 1}") for n in range(2, 14)] + [(f"2.{n}", f"0.{n + 15}") for n in range(15)]

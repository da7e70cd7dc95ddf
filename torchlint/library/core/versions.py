"""Which releases of each library a project allows, and which releases behave in which way."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cache

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

LIBRARIES = (
    *("torch", "torchvision", "transformers", "accelerate", "peft", "bitsandbytes"),
    *("trl", "diffusers", "lightning", "pytorch_lightning"),
)
OR = " || "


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
CHAT_TEMPLATE_GIVES_IDS = Before("transformers", "5.0")
LACKS_WEIGHTS_ONLY = Before("torch", "1.13")


@dataclass(frozen=True)
class Versions:
    allowed: Mapping[str, str] = field(default_factory=dict)  # library -> version specifiers, with OR between them
    copied: frozenset[str] = frozenset()  # the project brings these with it, and may have edited them

    def share(self, releases: Before) -> Share:
        return _share(self.allowed.get(releases.library, ""), releases.version)


@cache
def _share(allowed: str, limit: str) -> Share:
    probes = (probe for specifier in allowed.split(OR) for probe in _probes(specifier, limit))
    answers = {Version(probe.base_version) < Version(limit) for probe in probes}
    return Share.SOME if len(answers) != 1 else Share.ALL if True in answers else Share.NONE


def is_satisfiable(specifier: str) -> bool:
    return bool(_probes(specifier))


def _probes(specifier: str, *limits: str) -> list[Version]:
    """The allowed versions among those at and just after each bound, since nothing changes between two bounds."""
    allowed = SpecifierSet(specifier)
    bounds = [*limits, "0", *(each.version.removesuffix(".*") for each in allowed)]
    return [probe for bound in bounds for probe in _around(bound) if allowed.contains(probe, prereleases=True)]


def _around(bound: str) -> list[Version]:
    try:
        version = Version(bound)
    except InvalidVersion:
        return []
    major, minor, patch = (*version.release, 0, 0)[:3]
    later = (f"{major}.{minor}.{patch}.1", f"{major}.{minor}.{patch + 1}", f"{major}.{minor + 1}", f"{major + 1}")
    return [version, Version(version.base_version), *map(Version, later)]


def with_companions(versions: Versions) -> Versions:
    """A pin of one pins the other: a series of torchvision requires one of torch, or from 0.29 on a later one too.

    Lightning's two packages are released together.
    """
    allowed = dict(versions.allowed)
    for pinned, other, side in (("torch", "torchvision", 0), ("torchvision", "torch", 1)):
        if versions.allowed.get(pinned) and not versions.allowed.get(other):
            allowed[other] = _companion_range(pinned, allowed[pinned], side)
    for pinned, other in (("lightning", "pytorch_lightning"), ("pytorch_lightning", "lightning")):
        if versions.allowed.get(pinned) and not versions.allowed.get(other):
            allowed[other] = allowed[pinned]
    return replace(versions, allowed=allowed)


@cache
def _companion_range(library: str, allowed: str, side: int) -> str:
    if OR in allowed:
        return OR.join(dict.fromkeys(_companion_range(library, each, side) for each in allowed.split(OR)))
    shares = [(pair[1 - side], Versions({library: allowed}).share(Before(library, pair[side]))) for pair in _COMPANIONS]
    lower = [f">={series}" for series, share in shares if share is Share.NONE]
    upper = [f"<{series}" for series, share in shares if share is Share.ALL]
    return ",".join([*lower[-1:], *upper[:1]])


# (torch, torchvision)
_COMPANIONS = [(f"1.{n}", f"0.{n + 1}") for n in range(2, 14)] + [(f"2.{n}", f"0.{n + 15}") for n in range(15)]

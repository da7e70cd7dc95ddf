"""Which releases of each library a project allows, and which releases behave in which way."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

LIBRARIES = ("torch", "transformers", "accelerate", "peft", "bitsandbytes")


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

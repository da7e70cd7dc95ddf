"""A change to a library's interface, and what it means for the versions that a project allows."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto

from torchlint.library.core.versions import Before, Share, Versions, with_companions


class Standing(Enum):
    FINE = auto()
    UNAVAILABLE = auto()  # every allowed release is too old
    REMOVED = auto()  # from all of them, or from some
    DEPRECATED = auto()  # every allowed release warns
    SUPERSEDED = auto()  # only some warn, or only the documentation says so
    PRIVATE = auto()


@dataclass(frozen=True)
class Change:
    """Releases are series, such as "2.4". "1.0" for torch and "0.8" for torchvision also stand for earlier ones."""

    name: str  # dotted; for a change to an argument, a pattern of the functions that it concerns
    added: str | None = None
    deprecated: str | None = None
    removed: str | None = None
    is_quiet: bool = False  # deprecated by the documentation, with no warning
    is_private: bool = False
    is_module: bool = False  # it is the import that warns
    keyword: str | None = None
    is_omitted: bool = False  # what is deprecated is leaving `keyword` out
    is_quiet_for_none: bool = False  # None is the keyword's default, and draws no warning
    silenced_by: str | None = None  # a keyword that turns the warning off
    successor: str | None = None  # a dotted name, or a keyword
    successor_added: str | None = None
    is_renamed: bool = False  # the successor takes the same arguments, and does the same
    is_an_attribute: bool = False  # the keyword is also one of the result, which code may read by its old name
    advice: str | None = None  # where it takes more than using the successor

    @property
    def library(self) -> str:
        package = self.name.partition(".")[0].rstrip("\\")
        return "torch" if package == "functorch" else package

    def older_than(self, release: str | None, versions: Versions) -> Share:
        """How many of the allowed releases are. None stands for one that hasn't come."""
        return with_companions(versions).share(Before(self.library, release)) if release else Share.ALL

    def lacking_successor(self, versions: Versions) -> Share:
        return self.older_than(self.successor_added, versions) if self.successor_added else Share.NONE

    def standing(self, versions: Versions) -> Standing:
        if self.added and self.older_than(self.added, versions) is Share.ALL:
            return Standing.UNAVAILABLE
        if self.older_than(self.removed, versions) is not Share.ALL:
            return Standing.REMOVED
        if self.lacking_successor(versions) is Share.ALL:
            return Standing.FINE
        if self.is_private:
            return Standing.PRIVATE
        undeprecated = self.older_than(self.deprecated, versions)
        if undeprecated is Share.ALL:
            return Standing.FINE
        return Standing.SUPERSEDED if undeprecated is Share.SOME or self.is_quiet else Standing.DEPRECATED

    def remedy(self, versions: Versions) -> str:
        remedy = self.advice or (f"use `{self.successor}{'=' if self.keyword else ''}`" if self.successor else "")
        is_new = self.lacking_successor(versions) is not Share.NONE
        return f"{remedy} ({self.library} {self.successor_added} or later)" if is_new else remedy

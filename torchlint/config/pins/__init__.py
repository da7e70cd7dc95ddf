"""Finds the versions of each library that a file's project allows, and where it says so."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from torchlint.config.pins.combining import combine
from torchlint.config.pins.entries import Pin, pinnable_libraries
from torchlint.config.pins.files import PinFile, pin_files
from torchlint.config.pins.inline import metadata_block, read_install_cells, read_metadata_block
from torchlint.findings import Notice, VersionOrigin
from torchlint.library.core.versions import OR, Versions
from torchlint.source.document import Document
from torchlint.source.workspace import Workspace

_COPIED = ("transformers", "peft", "trl", "diffusers")
_PACKAGE = "__init__.py"
_VERSION = re.compile(rb"^__version__ = .(\d+(?:\.\d+)+)", re.MULTILINE)


@dataclass
class Pins:
    origins: dict[str, VersionOrigin] = field(default_factory=dict)  # by library
    notices: list[Notice] = field(default_factory=list)

    @property
    def versions(self) -> Versions:
        allowed = {library: origin.allowed for library, origin in self.origins.items()}
        copies = (name for name, origin in self.origins.items() for file, _ in origin.places if file.name == _PACKAGE)
        return Versions(allowed, frozenset(copies))

    def settle(self, alternatives: Sequence[PinFile]) -> None:
        """Takes from these files each library that no earlier file has pinned."""
        unsettled = [library for library in pinnable_libraries() if library not in self.origins]
        self.notices += [
            notice for file in alternatives for notice, libraries in file.faults if not libraries.isdisjoint(unsettled)
        ]
        for library in unsettled:
            results = (combine(tuple(pin for pin in file.pins if pin.library == library)) for file in alternatives)
            if decisive := [each for each in results if not all(pin.is_bare for pin in each.pins)]:
                ranges = dict.fromkeys(specifier for each in decisive for specifier in each.ranges)
                pins = dict.fromkeys(pin for each in decisive for pin in each.pins if not pin.is_bare)
                places = dict.fromkeys((pin.file, pin.row) for pin in pins if pin.file)
                self.origins[library] = VersionOrigin(library, "" if "" in ranges else OR.join(ranges), tuple(places))
                self.notices += _notices(list(pins), [each.contradicting for each in decisive])


def pins_for(workspace: Workspace, file: Path, configured: Mapping[str, str], document: Document | None = None) -> Pins:
    """`document` is the file as it is being checked, which may not be what is on disk."""
    pins = Pins({library: VersionOrigin(library, allowed, ()) for library, allowed in configured.items()})
    for alternatives in _candidates(workspace, file, document):
        pins.settle(alternatives)
    return pins


def versions_for(
    workspace: Workspace, file: Path, configured: Mapping[str, str], document: Document | None = None
) -> Versions:
    return pins_for(workspace, file, configured, document).versions


def _candidates(workspace: Workspace, file: Path, document: Document | None) -> Iterator[list[PinFile]]:
    """In order of precedence."""
    if document:
        own = PinFile(file)
        if block := metadata_block(document.text):
            own.add_text(workspace, file, block, read_metadata_block)
        elif document.is_notebook:
            own.add_text(workspace, file, document.text, read_install_cells)
        yield [own]
    for folder in workspace.project_folders(file):
        yield list(_own_copies(workspace, folder))
        yield from pin_files(workspace, folder)


def _own_copies(workspace: Workspace, folder: Path) -> Iterator[PinFile]:
    """Research code often brings an edited copy of a library, which is then the one that it runs on."""
    for root in (folder, folder / "src"):
        for name in (each for each in workspace.matching(root, _COPIED) if each in _COPIED):
            file = root / name / _PACKAGE
            if version := _VERSION.search(workspace.read(file) or b""):
                yield PinFile(file, [Pin(name, name, (f"=={version[1].decode()}",), file=file)])


def _notices(pins: Sequence[Pin], contradictions: Sequence[Sequence[Pin]]) -> Iterator[Notice]:
    for pin in pins:
        if pin.ranges is None and pin.file:
            remedy = f"write it as in `{pin.library}==1.2.3`, or set `versions.{pin.library}`"
            yield Notice(pin.file, pin.row, f"can't tell which versions `{pin.written:.200}` allows; {remedy}")
    for *others, last in filter(None, contradictions):
        if last.file:
            named = " and ".join(f"`{pin.written:.200}`" for pin in (*others, last))
            yield Notice(
                last.file, last.row, f"no version fits {named}" + ", so each is taken as possible" * bool(others)
            )

"""What a path may name, as far as a slice shows it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from torchlint.flow.events import Site
from torchlint.library.core.specs import spec_of
from torchlint.project.fixtures import fixture_values
from torchlint.project.slicing.backward import Origin, Slicer
from torchlint.project.slicing.flows import Flow, argument
from torchlint.source import tree
from torchlint.source.testing import is_a_test_module

WILDCARD = "\0"
_DOWNLOADS = ("urllib.request", "requests.get", "torch.hub", "huggingface_hub.hf_hub_download")
BRING_FILES = (*_DOWNLOADS, "shutil.copy", "shutil.copytree", "shutil.unpack_archive", "tarfile", "zipfile")
_MAX_DEPTH = 6
_MAX_NAMES = 12
_JOIN = ("os.path.join", "pathlib.Path", "pathlib.PurePath", "builtins.str", "os.fspath", "os.path.abspath")
_OPEN = ("builtins.open", "io.open", "gzip.open")
_SAME_FILE = ("open", "resolve", "absolute", "expanduser", "as_posix")
_PLACEHOLDER = re.compile(r"\{[^{}]*\}|%[-#0 +\d.]*[sdfr]")
# The fixtures through which pytest gives a test an empty folder.
_EMPTY_FOLDERS = ("tmp_path", "tmpdir", "tmp_path_factory", "tmpdir_factory")


class Path(NamedTuple):
    """`text` has a wildcard for each piece that isn't known, and `pieces` says where those come from."""

    text: str
    pieces: tuple[Origin, ...] = ()

    @property
    def name(self) -> str | None:
        """The file's own name, where more than its extension is known."""
        name = re.sub(f"{WILDCARD}+", WILDCARD, self.text.rpartition("/")[2])
        stem = name.rpartition(".")[0] or name
        return name if len(stem.strip(f"{WILDCARD}._-")) > 1 or (WILDCARD not in name and name) else None

    @property
    def ending(self) -> list[str]:
        """Its folder's name and its own."""
        return re.sub(f"{WILDCARD}+", WILDCARD, self.text).split("/")[-2:]

    @property
    def folder(self) -> str | None:
        folder, *name = self.ending
        return folder if name and folder.strip(".") and WILDCARD not in folder else None

    def may_be_named(self, name: str) -> bool:
        """Where at least its extension is known."""
        own = self.text.rpartition("/")[2]
        return not own.endswith(WILDCARD) and bool(re.fullmatch(".*".join(map(re.escape, own.split(WILDCARD))), name))

    @property
    def identity(self) -> tuple[object, ...]:
        return self.text.removeprefix("./"), *((flow.site, flow.part) for flow, _ in self.pieces)

    @property
    def is_temporary(self) -> bool:
        return any(map(_is_temporary, self.pieces))

    @property
    def is_a_tests(self) -> bool:
        return any(is_a_test_module(flow.source) for flow, _ in self.pieces)

    @property
    def is_saved_by_a_trainer(self) -> bool:
        """Of this run, as with the path of the best checkpoint that a callback reports."""
        return any(
            library and flow.part and getattr(flow.part[-1], "name", None) in spec_of(library).own_files
            for flow, library in self.pieces
        )

    @property
    def is_a_buffer(self) -> bool:
        return any(each.library == "io.BytesIO" for each in self.pieces)


def _is_temporary(piece: Origin) -> bool:
    node = piece.flow.node
    is_a_fixture = isinstance(node, tree.Parameter) and node.name in _EMPTY_FOLDERS
    is_shared = piece.library == "tempfile.gettempdir"
    return is_a_fixture or ((piece.library or "").startswith("tempfile.") and not is_shared)


def paths_at(slicer: Slicer, site: Site) -> list[Path]:
    return _paths(slicer, Flow(site), _MAX_DEPTH)


def _paths(slicer: Slicer, start: Flow, depth: int) -> list[Path]:
    origins = [each for each in slicer.origins(start) if getattr(each.flow.node, "value", "") is not None]
    found = [each for origin in origins for each in (_composed(slicer, origin, depth) if depth else _open(origin))]
    return list({each.identity: each for each in found}.values())[:_MAX_NAMES]


def _open(origin: Origin) -> list[Path]:
    return [Path(WILDCARD, (origin,))]


def _composed(slicer: Slicer, origin: Origin, depth: int) -> list[Path]:
    flow, library = origin
    if flow.part and flow.field_name != "name":
        return _open(origin)
    if isinstance(flow.node, tree.Parameter) and not slicer.stays_local:
        given = fixture_values(slicer.project, flow.site)
        is_filled = any(each.at(each.source.scope(each.node)).code.refers_to(*BRING_FILES) for each in given)
        values = (flow.to(each, flow.part) for each in given if not is_filled)
        return [path for each in values for path in _paths(slicer, each, depth - 1)] or _open(origin)
    found = [Path("")]
    for piece in reversed(_pieces(flow.node, library) or ()):  # the file's own name matters most, should steps run out
        ends = [Path(piece)] if isinstance(piece, str) else _paths(slicer, flow.at(piece, ()), depth - 1)
        ends = ends or [Path(WILDCARD)]
        found = [Path(one.text + two.text, one.pieces + two.pieces) for one in ends for two in found][:_MAX_NAMES]
    return _open(origin) if found == [Path("")] else found


def _pieces(node: tree.Node, library: str | None) -> list[str | tree.Expr] | None:
    match node:
        case tree.Constant(str(text)):
            return [text]
        case tree.FString(parts):
            return parts
        case tree.Binary(left, "+" | "/" as operator, right):
            return [left, operator.strip("+"), right]
        case tree.Binary(tree.Constant(str(text)), "%") | tree.Call(tree.Attribute(tree.Constant(str(text)), "format")):
            return [_PLACEHOLDER.sub(WILDCARD, text)]
        case tree.Call(_, [_, *_] as arguments) if library in _JOIN:
            return list(_joined([each.value for each in arguments]))
        case tree.Call() if library in _OPEN and (file := argument(node, 0, "file")):
            return [file]
        case tree.Call(tree.Attribute(folder, "joinpath" | "join" | "mktemp"), arguments):
            return list(_joined([folder, *(each.value for each in arguments)]))
        case tree.Call(tree.Attribute(path, "with_suffix" | "replace"), [*_, ending]):
            return [path, WILDCARD, ending.value]
        case tree.Call(tree.Attribute(path, name)) if name in _SAME_FILE:
            return [path]
    return None


def _joined(pieces: list[tree.Expr]) -> Iterator[str | tree.Expr]:
    for index, each in enumerate(pieces):
        yield from ("/", each) if index else (each,)

"""One failure, placed in the project: its frames as statements, and the files that had a part in it."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from torchlint.config.settings import Configuration
from torchlint.diagnosis.locating import OwnFrame
from torchlint.engine.places import node_at, own_lines
from torchlint.engine.verdicts import Verdict, judge, resolver_for
from torchlint.flow.events import Site
from torchlint.source import tree
from torchlint.source.document import Location
from torchlint.source.parsing import Source
from torchlint.source.workspace import Workspace


@dataclass
class Case:
    message: str  # the error's, on one line
    frames: Sequence[OwnFrame]  # outermost first
    project: Sequence[Path]
    workspace: Workspace
    configuration: Configuration
    _judged: dict[Path, list[Verdict]] = field(default_factory=dict)

    @cached_property
    def statements(self) -> list[Site | None]:
        """Of each frame. None where its file no longer parses."""
        return [statement_of(frame, self.workspace) for frame in self.frames]

    @property
    def innermost(self) -> Site | None:
        return self.statements[-1] if self.frames else None

    @cached_property
    def frame_sources(self) -> list[Source]:
        """Innermost first."""
        return list({each.source.path: each.source for each in reversed(self.statements) if each}.values())

    def sources(self) -> Iterator[Source]:
        """The frames' files and all that they import or, with no frames to go by, the whole project."""
        yield from self.frame_sources
        yield from filter(None, (self.workspace.source(path, partial=True) for path in self._other_files))

    def verdicts(self, rules: Collection[str], everywhere: bool) -> list[Verdict]:
        """Whatever the configuration and the comments silence: the error shows that the finding matters."""
        if not rules:
            return []
        sources = self.sources() if everywhere else self.frame_sources
        return [each for source in sources for each in self._judge(source) if each.rule.name in rules]

    @cached_property
    def _other_files(self) -> list[Path]:
        resolvers = (resolver_for(e, self.workspace, self.configuration.settings(e.path)) for e in self.frame_sources)
        files = [file for each in resolvers for file in each.imported_files] if self.frames else self.project
        return [file for file in dict.fromkeys(files) if all(file != each.path for each in self.frame_sources)]

    def _judge(self, source: Source) -> list[Verdict]:
        if source.path not in self._judged:
            try:
                self._judged[source.path] = judge(source, self.workspace, self.configuration.settings(source.path))
            except RecursionError:
                self._judged[source.path] = []
        return self._judged[source.path]


def statement_of(frame: OwnFrame, workspace: Workspace) -> Site | None:
    source = workspace.source(frame.path, partial=True)
    if source is None:
        return None
    line = frame.line
    start = source.document.offset(frame.cell, Location(frame.row, 1))
    # A line may start with what is no code of its own: `%time`, `else:` or a bracket.
    nodes = (node_at(source, start + column) for column in (len(line) - len(line.lstrip()), len(line.rstrip()) - 1))
    node = next(filter(None, nodes), None)
    return Site(source, source.statement(node)) if node else None


def is_in(site: Site, statement: Site | None) -> bool:
    """Compares offsets, since a file may have been parsed twice."""
    if statement is None or site.source.path != statement.source.path:
        return False
    return site.source.statement(site.node).start == statement.node.start


def own_nodes(statement: Site) -> list[tree.Node]:
    """Those of the statement itself and not of its block, in the order of the text."""
    source, node = statement
    assert isinstance(node, tree.Stmt)
    lines = own_lines(source, node)
    nodes = [each for each in node.walk() if each is not node and source.document.line_index(each.start) in lines]
    return sorted(nodes, key=lambda each: (each.start, -each.end))


def called_name(node: tree.Node) -> str | None:
    match node:
        case tree.Call(tree.Attribute(_, name) | tree.Name(name)):
            return name
    return None

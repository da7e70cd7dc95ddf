"""The evaluated arguments of a call."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from torchlint.flow.events import Site
from torchlint.flow.values.base import ABSENT, UNKNOWN, Value
from torchlint.source import tree


@dataclass(slots=True)
class Call:
    site: Site
    positional: list[Value] = field(default_factory=list)
    keywords: dict[str, Value] = field(default_factory=dict)  # one from `**` may be ABSENT on some paths
    unseen_positional: list[Value] = field(default_factory=list)  # a `*` of unknown length, and all after it
    unseen_keywords: list[Value] = field(default_factory=list)  # each `**` with unknown keys
    spread_from: dict[str, tuple[Value, Site]] = field(default_factory=dict)  # keyword -> the `**` that gave it
    is_written: bool = True  # false for a call that the library makes on behalf of the one at `site`
    skipped: int = 0  # leading arguments that are written, and left out of `positional`
    parameters: tuple[str, ...] = ()  # the callee's first ones, where its signature is known

    def argument(self, position: int | None, name: str | None = None, default: Value = ABSENT) -> Value:
        """UNKNOWN where a `*` or `**` may hide the argument."""
        if position is not None and position < len(self.positional):
            return self.positional[position]
        if name in self.keywords:
            return self.keywords[name]
        if (position is not None and self.unseen_positional) or (name and self.unseen_keywords):
            return UNKNOWN
        return default

    def bound_to(self, parameters: tuple[str, ...]) -> Call:
        if parameters == self.parameters:
            return self
        given = self.positional, self.keywords, self.unseen_positional, self.unseen_keywords
        return Call(self.site, *given, self.spread_from, self.is_written, self.skipped, parameters)

    def named(self, name: str, default: Value = ABSENT) -> Value:
        """The argument for a parameter, whether it is given by keyword or by position."""
        return self.argument(self._position(name), name, default)

    def site_named(self, name: str) -> Site | None:
        return self.site_of(self._position(name), name)

    def passes(self, name: str) -> bool:
        """Whether the parameter is seen to get an argument."""
        return name in self.keywords or name in self.parameters[: len(self.positional)]

    def _position(self, name: str) -> int | None:
        return self.parameters.index(name) if name in self.parameters else None

    def values(self) -> list[Value]:
        return [*self.positional, *self.keywords.values(), *self.unseen_positional, *self.unseen_keywords]

    def with_positional(self, positional: list[Value]) -> Call:
        return Call(self.site, positional, self.keywords, self.unseen_positional, self.unseen_keywords)

    def without_first(self) -> Call:
        """The call of a function, as that of a method on its first argument."""
        skipped = self.skipped + bool(self.positional)
        return replace(self, positional=self.positional[1:], skipped=skipped, parameters=self.parameters[1:])

    @property
    def written(self) -> list[tree.Argument]:
        return self.site.node.arguments if isinstance(self.site.node, tree.Call) and self.is_written else []

    def site_of(self, position: int | None, name: str | None = None) -> Site | None:
        """Where an argument's expression is written, unless it arrives through `*`, `**` or a partial."""
        plain = [each for each in self.written if not each.keyword and each.star != "**"]
        if position is not None and 0 <= position + self.skipped < len(plain) == len(self.positional) + self.skipped:
            return None if any(each.star for each in plain) else self.site.at(plain[position + self.skipped].value)
        return next((self.site.at(each.value) for each in self.written if name and each.keyword == name), None)

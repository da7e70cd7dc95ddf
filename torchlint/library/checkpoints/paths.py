"""The constant paths by which a save and a load are matched."""

from __future__ import annotations

from torchlint.flow.arguments import Call
from torchlint.flow.events import Site
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import Const, Value, options
from torchlint.flow.values.facts import AS_TEXT, MADE_BY
from torchlint.flow.values.symbols import Symbol
from torchlint.library.core.registry import Registry


def constant_path(m: Machine, value: Value) -> Const | None:
    """The constant, or the default, that names a file."""
    given = [AS_TEXT.of(each) or each for _, each in m.alternatives(value)]
    texts = [text for each in given for text in options(each) if isinstance(text, Const)]
    return texts[0] if len(texts) == 1 and isinstance(texts[0].value, str) else None


def _join(m: Machine, call: Call) -> Value:
    return joined_path(m, [*call.positional, *call.unseen_positional], call.site)


def joined_path(m: Machine, given: list[Value], site: Site) -> Value:
    path, parts = Symbol(), [constant_path(m, each) for each in given]
    path.excluded = (None,)
    MADE_BY.learn(path, "os.path.join")
    if all(parts):
        AS_TEXT.learn(path, Const("/".join(str(each.value) for each in parts if each), site))
    return path


def register(registry: Registry) -> None:
    registry.function(_join, "os.path.join")

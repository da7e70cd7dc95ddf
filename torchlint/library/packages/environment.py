"""Settings that arrive through the environment."""

from __future__ import annotations

import re

from torchlint.flow.arguments import Call
from torchlint.flow.events import Site
from torchlint.flow.logic import Atom, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import FALSE, NONE, TRUE, UNKNOWN, Const, Definite, Supply, Value
from torchlint.flow.values.facts import TYPE
from torchlint.flow.values.symbols import Symbol
from torchlint.library.core.registry import Registry
from torchlint.library.core.world import State, publish, world
from torchlint.library.distributed.ranks import LAUNCHER_VARIABLES, RankText
from torchlint.library.events import Assigned, Read
from torchlint.source.parsing import Source


class Environment(Definite):
    """`os.environ`. A variable is usually unset, and is the same at every read."""

    __slots__ = ()

    def _variable(self, m: Machine, name: Value) -> tuple[Guard, Symbol] | None:
        """When the variable is unset, and its value when it isn't."""
        key, variables = m.constant(name), world(m).environment
        if not isinstance(key, str) or _is_set_by_a_magic(m.source, key):
            return None
        publish(m, Read(key, m.statement, self))
        if key not in variables:
            text = RankText(m, key, m.statement) if key in LAUNCHER_VARIABLES else Symbol()
            text.excluded = (None,)
            TYPE.learn(text, "builtins.str")
            others = [
                variables[each][0] for each in LAUNCHER_VARIABLES if key in LAUNCHER_VARIABLES and each in variables
            ]
            variables[key] = others[0] if others else m.logic.atom(Atom.USUAL), text
        unset, text = variables[key]
        return m.logic.both(unset, -m.truth(world(m).cells.get(("set", key), FALSE))), text

    def contains(self, m: Machine, value: Value) -> Guard:
        variable = self._variable(m, value)
        return -variable[0] if variable else m.logic.atom()

    def item(self, m: Machine, key: Value, site: Site) -> Value:
        variable = self._variable(m, key)
        if m.constant(key) in LAUNCHER_VARIABLES and State.BACKEND not in world(m).cells:
            m.write(world(m), State.BACKEND, Const(None))  # only a launcher sets it, so there will be a group
        return variable[1] if variable else UNKNOWN

    def set_item(self, m: Machine, key: Value, value: Value) -> None:
        if isinstance(name := m.constant(key), str):
            publish(m, Assigned(name, self, value, m.statement))
        cell = ("set", name)
        world(m).cells.setdefault(cell, FALSE)
        m.write(world(m), cell, TRUE)

    def call_method(self, m: Machine, name: str, call: Call) -> Value:
        key = call.argument(0, "key")
        if name == "setdefault":
            self.set_item(m, key, call.argument(1, "default", UNKNOWN))
        variable = self._variable(m, key)
        if name != "get" or variable is None:
            return UNKNOWN
        default = call.argument(1, "default", default=NONE)
        if isinstance(default, Const):
            why = f"gives {default.value!r} when `{m.constant(key)}` is not set"
            default = default.supplied(Supply.OUTSIDE, why, call.site)
        return m.either(variable[0], default, variable[1])


def _is_set_by_a_magic(source: Source, variable: str) -> bool:
    magic = rf"^[ \t]*\W?%env {re.escape(variable)}\b"
    return source.document.is_notebook and bool(re.search(magic, source.document.text, re.MULTILINE))


def _getenv(m: Machine, call: Call) -> Value:
    return Environment().call_method(m, "get", call)


def register(registry: Registry) -> None:
    registry.function(_getenv, "os.getenv")

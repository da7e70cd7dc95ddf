"""Whether the very run that loads a checkpoint has saved it."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from weakref import WeakKeyDictionary

from torchlint.flow.arguments import Call
from torchlint.flow.events import Site
from torchlint.flow.logic import NEVER, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import Choice, Const, Value
from torchlint.flow.values.facts import AS_TEXT
from torchlint.flow.values.symbols import Symbol
from torchlint.library.core.registry import Registry
from torchlint.library.core.world import State, World, world
from torchlint.library.events import Called
from torchlint.source.uses import bindings_of

# For each entry point, by its first serial: when it is taken to have written each file.
_written: WeakKeyDictionary[World, dict[tuple[int, Hashable], Guard]] = WeakKeyDictionary()


def written_by_this_run(m: Machine, call: Call) -> Guard:
    """When an earlier `torch.save` has written the file that this load reads."""
    written, files = _written.get(world(m), {}), _files(m, call.named("f"), call.site_named("f"))
    return m.logic.any_of(*(written.get((world(m).first_serial, each), NEVER) for each in files))


def _files(m: Machine, path: Value, written: Site | None) -> Iterator[Hashable]:
    """What stands for one file: the value of its path, and the expression within one call of its function."""
    if written and _has_one_value(written):
        yield m.frame.scope, written.text
    path = m.narrow(AS_TEXT.of(m.narrow(path)) or path)
    if isinstance(path, Const | Symbol):
        yield str(path.value).removeprefix("./") if isinstance(path, Const) else path
    elif isinstance(path, Choice):
        yield tuple((guard, getattr(each, "value", each)) for guard, each in path.alternatives)


def _has_one_value(path: Site) -> bool:
    scope = path.source.scope(path.node)
    return all(len(bindings_of(path.source, scope, each)) <= 1 for each in path.code.variables())


def _saved(m: Machine, event: Called) -> None:
    call = event.call
    # A loop that keeps its best model saves it some time. With several processes, only one of them may.
    is_in_a_loop = m.passes and State.BACKEND not in world(m).cells
    guard = m.logic.before(m.path, m.passes[0].loop.first_atom) if is_in_a_loop else m.path
    written = _written.setdefault(world(m), {})
    for file in _files(m, call.argument(1, "f"), call.site_of(1, "f")) if not m.in_dead_code else ():
        key = world(m).first_serial, file
        written[key] = m.logic.either(written.get(key, NEVER), guard)


def register(registry: Registry) -> None:
    registry.on(Called, _saved, "torch.save")

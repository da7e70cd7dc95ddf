"""Settings that a program reads from a YAML or JSON file of the project, itself or through Hydra."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from torchlint.flow.arguments import Call
from torchlint.flow.events import Site
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import UNKNOWN, Const, Value
from torchlint.flow.values.dicts import Dict
from torchlint.flow.values.functions import Function
from torchlint.flow.values.symbols import Symbol
from torchlint.library.core.registry import Registry
from torchlint.shapes.knowledge import knowledge
from torchlint.shapes.values.checkpoints import forget_file, path_of
from torchlint.shapes.values.lists import Listing
from torchlint.source import tree

_MAX_DEPTH = 6
_MAX_ITEMS = 64

_Parser = Callable[[bytes], Any]


class _File(Symbol):
    __slots__ = ("path",)

    def __init__(self, path: Value) -> None:
        super().__init__()
        self.path = path


class _Settings(Dict):
    """Unseen code that gets them may merge others in."""

    __slots__ = ()

    def forget(self, m: Machine) -> None:
        self.set_item(m, UNKNOWN, UNKNOWN)


class _Config(_Settings):
    """OmegaConf's entries are attributes too."""

    __slots__ = ()

    def attribute(self, m: Machine, name: str) -> Value:
        return self.item(m, Const(name), m.statement)

    def set_attribute(self, m: Machine, name: str, value: Value) -> None:
        self.set_item(m, Const(name), value)


def _open(m: Machine, call: Call) -> Value:
    if m.constant(call.argument(1, "mode", Const("r"))) not in ("r", "rb", "rt"):
        forget_file(m, call.argument(0, "file"))
    return _File(call.argument(0, "file"))


def _text(m: Machine, path: Path) -> bytes:
    """Nothing for a file of data, or for one outside the project."""
    state, path = knowledge(m), Path(os.path.normpath(path))
    is_settings = path.is_relative_to(state.root) and state.workspace.is_small(path)
    return (state.workspace.read(path) if is_settings else None) or b""


def _load_yaml(text: bytes) -> Any:
    import yaml  # few programs need it, and it is slow to import

    try:
        return yaml.safe_load(text)
    except yaml.YAMLError as error:
        raise ValueError(error) from error


def _parsed(m: Machine, path: Path, parse: _Parser = _load_yaml) -> Any:
    try:
        return parse(_text(m, path))
    except (ValueError, RecursionError, LookupError, AttributeError):  # the last two for a wrong tag
        return None  # the program would stop there, with an error of its own


def _as_value(m: Machine, data: Any, root: Any, site: Site, kind: type[Dict], depth: int = 0) -> Value:
    m.steps += 1
    if depth > _MAX_DEPTH or not m.has_budget:
        return UNKNOWN
    if isinstance(data, dict):
        entries = {str(key): _as_value(m, each, root, site, kind, depth + 1) for key, each in data.items()}
        return kind(m, entries)
    if isinstance(data, list) and len(data) <= _MAX_ITEMS:
        return Listing(m, "list", [_as_value(m, each, root, site, kind, depth + 1) for each in data])
    if kind is _Config and isinstance(data, str) and (found := re.fullmatch(r"\$\{(\w[\w.]*)\}", data)):
        data = root
        for key in found[1].split("."):
            data = data.get(key, "???") if isinstance(data, dict) else "???"
        return _as_value(m, data, root, site, kind, depth + 1)
    is_open = isinstance(data, str) and ("${" in data or data == "???")
    return Const(data, site) if isinstance(data, int | float | str | None) and not is_open else UNKNOWN


def _read(parse: _Parser, kind: type[Dict], m: Machine, call: Call) -> Value:
    """A relative path is looked for beside the script, and at the project's root."""
    given = m.narrow(call.argument(0))
    path = path_of(m, given.path if isinstance(given, _File) else given)
    if path is None or path in knowledge(m).files or Path(path).is_absolute():
        return UNKNOWN
    state = knowledge(m)
    folders = dict.fromkeys([m.source.path.parent, state.root])
    files = [folder / path for folder in folders if state.workspace.is_file(folder / path)]
    data = _parsed(m, files[0], parse) if len(files) == 1 else None
    return _as_value(m, data, data, call.site, kind) if isinstance(data, dict) else UNKNOWN


def _composed(m: Machine, folder: Path, name: str, depth: int = 0) -> dict[str, Any] | None:
    """None for any use of a defaults list beyond `group: option` and `_self_`."""
    own = _parsed(m, folder / f"{name.removesuffix('.yaml')}.yaml")
    if not isinstance(own, dict) or (depth and "defaults" in own):
        return None
    defaults = own.pop("defaults", [])
    for entry in defaults if isinstance(defaults, list) else [None]:
        if entry == "_self_":
            continue
        [(group, option)] = entry.items() if isinstance(entry, dict) and len(entry) == 1 else [("", None)]
        if isinstance(group, str) and group.startswith("override hydra"):
            continue
        text = _text(m, folder / str(group) / f"{str(option).removesuffix('.yaml')}.yaml")
        if not str(group).isidentifier() or group in own or b"@package" in text:
            return None
        own[group] = (_composed(m, folder / group, option, depth + 1) if isinstance(option, str) else None) or "???"
    return own


def hydra_settings(m: Machine, function: Function) -> Value | None:
    """What `hydra.main` gives to the function that it decorates."""
    for name, node in zip(function.decorators(m), function.syntax.decorators, strict=False):
        if name == "hydra.main" and isinstance(node, tree.Call):
            given = {each.keyword: each.value.value for each in node.arguments if isinstance(each.value, tree.Constant)}
            folder, file = given.get("config_path"), given.get("config_name")
            if isinstance(folder, str) and isinstance(file, str) and "\0" not in folder + file:
                data = _composed(m, function.scope.source.path.parent / folder, file)
                return _as_value(m, data, data, function.site.at(node), _Config) if data else None
    return None


def _instantiate(m: Machine, call: Call) -> Value:
    return _built(m, m.narrow(call.argument(0, "config")), call) if not call.unseen_keywords else UNKNOWN


def _built(m: Machine, config: Value, call: Call) -> Value:
    if not isinstance(config, _Config) or config.is_open:
        return UNKNOWN
    entries = {str(key): each for key, each in config.entries.items()}
    target = m.constant(entries.pop("_target_", UNKNOWN))
    if not isinstance(target, str) or "." not in target.strip(".") or any(key.startswith("_") for key in entries):
        return UNKNOWN
    module, _, name = target.rpartition(".")
    inner = Call(call.site, is_written=False)
    keywords = {
        key: _built(m, e, inner) if isinstance(e, _Config) and "_target_" in e.cells else e
        for key, e in entries.items()
    }
    callee = m.attribute(m.importer.find(m, m.source, 0, module), name)
    return m.call(callee, Call(call.site, call.positional[1:], {**keywords, **call.keywords}, is_written=False))


def register(registry: Registry) -> None:
    registry.function(_open, "builtins.open")
    registry.function(partial(_read, json.loads, _Settings), "json.load")
    registry.function(partial(_read, _load_yaml, _Settings), "yaml.safe_load", "yaml.load", "yaml.full_load")
    registry.function(partial(_read, _load_yaml, _Config), "omegaconf.OmegaConf.load")
    registry.function(_instantiate, "hydra.utils.instantiate")

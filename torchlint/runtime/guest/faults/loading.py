"""`load_state_dict(strict=False)` with no key that the model has."""

from __future__ import annotations

import re
import weakref
from collections.abc import Mapping
from typing import Any, NamedTuple

from torch import nn

from .. import frames
from ..protocol import Line
from .events import Check
from .places import is_called_by_user
from .watch import Watch

_WRAPPERS = re.compile(r"(?<![^.])(module|_orig_mod)\.")
_PEFT = "base_model.model."


class _Load(NamedTuple):
    module: weakref.ref[nn.Module]
    lines: tuple[Line, ...]
    rule: str
    message: str
    help: str


class EmptyLoads(Check):
    """A later load may make up for one: another shard, or a second try with other keys."""

    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self._empty: list[_Load] = []
        self._fruitful: set[tuple[Line, ...]] = set()

    def loaded(self, module: nn.Module, weights: Any, result: Any) -> None:
        missing, unexpected = list(result.missing_keys), set(result.unexpected_keys)
        lines = tuple(frames.current_lines())
        if not lines:
            return
        if not (missing and unexpected.issuperset(weights)) or not _lacks_all(module, missing):
            self._fruitful.add(lines)
            parts = set(map(id, nn.Module.modules(module)))
            self._empty = [e for e in self._empty if e.lines != lines and not _overlap(e.module(), module, parts)]
        elif lines not in self._fruitful and (weights or is_called_by_user()):
            self._empty.append(_Load(weakref.ref(module), lines, *_cause(weights, missing)))

    def conclude(self) -> None:
        for load in self._empty:
            trace = [(line, "reached through this call") for line in load.lines[1:2]]
            self.watch.tell(
                load.rule,
                load.lines[0],
                load.message,
                label="silently loads nothing",
                help=load.help,
                trace=trace,
                severity="error",
            )


def _lacks_all(module: nn.Module, missing: list[str]) -> bool:
    """A hook may have renamed the keys on their way in."""
    return len(missing) >= sum(1 for _ in nn.Module.parameters(module))


def _overlap(earlier: nn.Module | None, module: nn.Module, parts: set[int]) -> bool:
    return earlier is not None and (id(earlier) in parts or any(each is module for each in nn.Module.modules(earlier)))


def _cause(weights: Mapping[str, Any], missing: list[str]) -> tuple[str, str, str]:
    """The rule, the message and the help."""
    if not weights:
        return "nothing-loaded", "the state dict is empty", "look at the keys that the filter before this compares"
    expected = {_WRAPPERS.sub("", key): key for key in missing}
    for key in weights:
        if own := expected.get(_WRAPPERS.sub("", key)):
            remedy = "save and load the model inside the wrapper: `model.module`, or the model before `torch.compile`"
            return "wrapper-prefix-mismatch", f"the saved keys are like `{key}`, but the model expects `{own}`", remedy
    if all(key.count(_PEFT) == 1 for key in weights) and all(key.count(_PEFT) > 1 for key in missing):
        message = "the model is wrapped a second time, so the keys of the saved adapter don't match"
        return "adapter-on-adapted-model", message, "give `from_pretrained` the base model, without `get_peft_model`"
    for key, inner in weights.items():
        if isinstance(inner, Mapping) and any(_WRAPPERS.sub("", str(each)) in expected for each in inner):
            return (
                "nothing-loaded",
                f"this is a whole checkpoint, with the weights under `{key}`",
                f"load its entry `{key}`",
            )
    given = next(iter(weights))
    own = next((key for key in missing if key.endswith(f".{given}") or given.endswith(f".{key}")), missing[0])
    message = f"none of the {len(weights)} saved keys is the model's: they are like `{given}`, and it expects `{own}`"
    return (
        "nothing-loaded",
        message,
        "rename the keys, or load them into the part of the model that they were saved from",
    )

"""Traces the numbers in a shape error back to the layers and the tensors that have them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from torchlint.diagnosis.case import Case, own_nodes
from torchlint.diagnosis.causes import NO_RULE, finding_at
from torchlint.diagnosis.known_errors.entry import KnownError
from torchlint.diagnosis.origins import origins
from torchlint.engine.presenting import fix_of, step_at
from torchlint.findings import Finding
from torchlint.fixes.sizes import resized
from torchlint.flow.events import Note, Site
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import Value, options
from torchlint.project.index import Project
from torchlint.shapes.knowledge import new_fit
from torchlint.shapes.running.exploring import find_faults
from torchlint.shapes.sizes import Size
from torchlint.shapes.values.applying import rule_of
from torchlint.shapes.values.modules import Layer, Module
from torchlint.shapes.values.numbers import size_of
from torchlint.shapes.values.tensors import Shaped
from torchlint.source import tree

_MAX_FILES = 3
_MAX_GUESSES = 2

_CHANNELS = r"to have (?P<in_channels>\d+) channels, but got (?P<got>\d+)"
# The constructor's parameter that a message is about, with what it was and what the layer got.
_MESSAGES = (
    ("in_features", r"multiplied \(\d+x(?P<got>\d+) and (?P<in_features>\d+)x(?P<out_features>\d+)\)"),
    ("in_features", r"m1: \[\d+ x (?P<got>\d+)\], m2: \[(?P<in_features>\d+) x (?P<out_features>\d+)\]"),
    ("in_channels", rf"Given groups=\d+, weight of size \[(?P<out_channels>\d+),.* {_CHANNELS}"),
    ("in_channels", _CHANNELS),
    ("num_features", r"running_mean should contain (?P<got>\d+) elements not (?P<num_features>\d+)"),
    ("normalized_shape", r"normalized_shape=\[(?P<normalized_shape>\d+)\].* input of size ?\[(\d+, )*(?P<got>\d+)\]"),
    ("input_size", r"input_size[.:] (?:Expected (?P<input_size>\d+), got (?P<got>\d+))"),
    ("embed_dim", r"embedding dimension of (?P<embed_dim>\d+), but got (?P<got>\d+)"),
    ("d_model", r"embedding dimension of (?P<d_model>\d+), but got (?P<got>\d+)"),
    ("num_embeddings", r"index out of range in self|srcIndex < srcSelectDimSize"),
)  # fmt: skip
_SAVED = (
    r"size mismatch for (\S+)\.\w+: copying a param with shape torch\.Size\((\[.*?\])\).*? is torch\.Size\((\[.*?\])\)"
)


class _Layer(NamedTuple):
    name: str
    key: str  # its path in the module that the statement names
    site: Site
    arguments: dict[str, tuple[Size, Site | None, Site | None]]  # the size, where it is written, and its origin


@dataclass
class _Seen:
    """In the statement that failed."""

    layers: list[_Layer] = field(default_factory=list)
    modules: list[Site] = field(default_factory=list)
    tensors: dict[str, list[Note]] = field(default_factory=dict)  # by the expression


def _seen(case: Case) -> _Seen:
    """The outermost frame's file comes first: its run has the program's own sizes."""
    seen, failed = _Seen(), case.innermost
    assert failed is not None
    spans = {(each.start, each.end) for each in own_nodes(failed)}

    def watch(m: Machine, node: tree.Expr, value: Value) -> None:
        if (node.start, node.end) not in spans or m.frame.scope.source.path != failed.source.path:
            return
        for each in options(m.narrow(value)):
            if isinstance(each, Module):
                for module in _modules_meant(m, each, m.frame.scope.source.parents[node]):
                    seen.modules.append(module.site)
                    seen.layers += _layers(m, module, "", set())
            elif isinstance(each, Shaped) and each.history:
                seen.tensors.setdefault(m.site(node).text, list(each.history.trace))

    for source in list(reversed(case.frame_sources))[:_MAX_FILES]:
        roots = case.configuration.settings(source.path).source_roots
        find_faults(Project(case.workspace, source, roots), case.workspace, watch)
    return seen


def _modules_meant(m: Machine, module: Module, use: tree.Node) -> list[Module]:
    """Its part, where the statement goes on to one as in `self.head(x)`."""
    if isinstance(use, tree.Attribute) and use.name in module.cells:
        parts = (each for each in options(m.narrow(module.cells[use.name])) if isinstance(each, Module))
        return [each for part in parts for each in _modules_meant(m, part, m.frame.scope.source.parents[use])]
    return [module]


def _layers(m: Machine, module: Module, key: str, visited: set[Module]) -> Iterator[_Layer]:
    visited.add(module)
    if isinstance(module, Layer) and (call := module.built_by) and (rule := rule_of(module.spec)):
        arguments = {}
        for name in {*re.findall(r"P<(\w+)>", "".join(each for _, each in _MESSAGES)), "num_embeddings"}:
            if (position := rule.position_of(name)) is not None:
                given = m.narrow(call.argument(position, name))
                origin = getattr(given, "site", None)
                arguments[name] = new_fit(m).size(size_of(m, given)), call.site_of(position, name), origin
        yield _Layer(module.name, key, call.site, arguments)
    for name, value in list(module.named_children(m)):
        for child in options(value):
            if isinstance(child, Module) and child not in visited:
                yield from _layers(m, child, f"{key}.{name}".lstrip("."), visited)


def traced(case: Case, known: KnownError) -> tuple[list[Finding], list[Note]]:
    """The layers that have the message's numbers, and where the statement's tensors got their shapes."""
    if case.innermost is None:
        return [], []
    seen = _seen(case)
    numbers = set(re.findall(r"\d+", case.message))
    telling = [
        notes for notes in seen.tensors.values() if notes and numbers & set(re.findall(r"\d+", notes[-1].message))
    ]
    notes = [each for trace in telling or seen.tensors.values() for each in (*trace[:1], *trace[-2:])]
    return [*_saved_at_another_size(case, seen, known), *_made_for_another_size(case, seen, known, notes)], notes


def _made_for_another_size(case: Case, seen: _Seen, known: KnownError, notes: list[Note]) -> Iterator[Finding]:
    for parameter, pattern in _MESSAGES:
        if not (found := re.search(pattern, case.message)):
            continue
        sizes = {name: int(each) for name, each in found.groupdict().items() if each}
        got, wanted = sizes.pop("got", None), sizes.get(parameter)
        layers = _with_sizes([each for each in seen.layers if parameter in each.arguments], sizes)
        for layer in layers:
            size, written, origin = layer.arguments[parameter]
            place = written or layer.site
            sources = [Note(origin, f"{size} comes from here")] if origin and origin != place else origins(place)
            if got is None:
                message, advice = f"an index is past the {size} rows of this {layer.name}", known.help
            else:
                message = f"this {layer.name} has `{parameter}` {wanted}, and the error shows that it got {got}"
                advice = f"it would fit with `{parameter}={got}`, unless it is the input that is wrong"
            trace = tuple(step_at(*each) for each in dict.fromkeys([*sources, *notes]))
            fix = fix_of(resized(written, got), place) if got else None
            yield finding_at(
                step_at(place, "the size that it is made for"), NO_RULE, known.name, message, advice, trace, fix
            )
        if layers:
            return


def _with_sizes(layers: list[_Layer], sizes: dict[str, int]) -> list[_Layer]:
    """Those that have the sizes or, if there are few, those that may."""
    given = [
        (each, [(each.arguments[name][0], size) for name, size in sizes.items() if name in each.arguments])
        for each in layers
    ]
    sure = [each for each, pairs in given if all(own == size for own, size in pairs)]
    possible = [each for each, pairs in given if all(own == size or not isinstance(own, int) for own, size in pairs)]
    found = list({each.site: each for each in reversed(sure or possible)}.values())[::-1]
    return found if sure or len(found) <= _MAX_GUESSES else []


def _saved_at_another_size(case: Case, seen: _Seen, known: KnownError) -> Iterator[Finding]:
    if (found := re.search(_SAVED, case.message)) and seen.modules:
        key, saved, own = found.groups()
        layer = next((each for each in seen.layers if each.key == key), None)
        trace = (step_at(layer.site, f"`{key}` is made here"),) if layer else ()
        message = f"this model's `{key}` is {own}, and the checkpoint's is {saved}"
        yield finding_at(
            step_at(seen.modules[0], "made with other sizes"), NO_RULE, known.name, message, known.help, trace
        )

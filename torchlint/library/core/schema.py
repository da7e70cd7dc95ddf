"""What a row of a spec file may say. docs/extending.md describes the files."""

from __future__ import annotations

import difflib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, get_args, get_origin, get_type_hints

Words = tuple[str, ...]  # written as one string, with spaces between


class SpecError(Exception):
    pass


@dataclass(frozen=True, eq=False)
class Spec:
    """All that the rows say of one function, class or method."""

    name: str  # dotted, in its usual spelling
    parameters: Words = ()  # the first ones, which may be given by position

    # What a call does: `returns` needs no Python, and `model` names what the registry has for a family of functions.
    returns: Literal["module", "tensor", "input", "false", "unknown"] | None = None
    model: str | None = None
    arguments: Literal["unchanged", "escape"] = "escape"
    gives: Literal["host data", "number"] | None = None  # where the result is otherwise unknown
    keeps_accelerator: bool = False  # given a tensor that isn't on the CPU, any tensor that it gives is there too
    reads_arrays: int = 0  # how many leading arguments it reads as NumPy arrays
    reads_only_lists: bool = False  # a bare tensor gets its own method called instead
    needs_gpu: bool = False
    patched_by: Words = ()  # packages whose import makes it take other keywords

    # What a slice of the project reads, which runs no model.
    stands_for_input: bool = False  # the result is a copy or a wrapper of the first argument, or iterates as that does
    keeps_places: bool = False  # it changes a model that it gets, and leaves that on its devices
    scatters_inputs: bool = False  # a wrapper that brings a model's inputs to its device
    runs_the_model: bool = False  # a method that, like `forward`, gives its input to the layers
    makes: Literal["model", "batches"] | None = None  # on the CPU, unless the call names a device
    is_a_dataset: bool = False  # a base of the project's
    own_files: Words = ()  # the attributes of its result that name a file which this run has saved

    # The tensor that it gives, with `returns = "tensor"` or a `model`. "input" is that of the first argument.
    device: Literal["input", "cpu", "cuda", "mps", "xpu"] | None = None
    dtype: (
        Literal["input", "bool", "uint8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64"] | None
    ) = None
    shape: Literal["input"] | None = None
    rank: int | None = None

    # Its rule in `shapes/`, and the words or numbers that the rule takes first.
    sizes: Words = ()

    # What torch's own models of operations read.
    is_activation: bool = False
    is_strict: bool = False  # of a loss: not even a 0-dim operand may be on another device
    saves_result: bool = False  # for the backward pass
    is_distinctive: bool = False  # a method that shows an unknown receiver to be a tensor

    # A class.
    # What stands for an instance of a project's subclass. A call of the class itself takes `returns` or a `model`.
    instance: Literal["module", "layer", "container", "pretrained model", "lightning module", "trainer"] | None = None
    attributes: Words = ()  # the public ones that it adds to those of `nn.Module`, or a tensor's properties
    layer: Literal["weighted", "pair", "plain", "loss"] | None = None  # "pair" has weights, and returns two things
    function: str | None = None  # of `torch.nn.functional`, which the layer computes
    has_weight: bool = False  # a parameter of that name
    needs_own_dtype: bool = False  # of its input
    depends_on_mode: bool = False  # it has dropout or batch norm
    legacy_weights: str = ""  # what `pretrained=True` stands for
    # Of a pretrained model. A "causal" one shifts its labels, and any with a head gives a loss only for labels.
    head: Literal["causal", "sequence", "other", "none"] | None = None
    usual_tokens: Words = ()  # that many vocabularies have from the start
    usual_pad_tokens: Words = ()
    leaves_setup: bool = False  # a trainer that keeps the model's layers, and which of them are trained, as they are
    sets_pad_token: bool = False  # a trainer that supplies a missing one

    # Blocks and decorators.
    context: Literal["plain", "unknown"] | None = None  # by default it is plain if the arguments are unchanged
    decorator: Literal["transparent", "command", "kernel"] | None = None

    @property
    def short_name(self) -> str:
        return self.name.rpartition(".")[2]

    @property
    def is_plain_context(self) -> bool:
        """Whether `with` it leaves the default device, autograd and autocast as they are."""
        return self.context == "plain" or (self.context is None and self.arguments == "unchanged")

    @property
    def is_plain_decorator(self) -> bool:
        """Whether the function that it decorates runs in its caller's modes."""
        return self.name.startswith("builtins.") or self.decorator in ("transparent", "command")


def checked(row: Mapping[str, Any], schema: type) -> dict[str, Any]:
    """A row's values as fields of a dataclass, or an error that names the key."""
    types = _field_types(schema)
    for key, value in row.items():
        if key not in types:
            nearest = difflib.get_close_matches(key, [*types, "in", "names", "pattern"], n=1)
            raise SpecError(f"unknown key `{key}`" + "".join(f"; did you mean `{each}`?" for each in nearest))
        if not _fits(value, types[key]):
            raise SpecError(f"`{key}` can't be {value!r}: it takes {_described(types[key])}")
    return {key: tuple(value.split()) if types[key] == Words else value for key, value in row.items()}


@cache
def _field_types(schema: type) -> dict[str, Any]:
    return {key: kind for key, kind in get_type_hints(schema).items() if key != "name"}


def _fits(value: object, kind: Any) -> bool:
    if kind == Words:
        return isinstance(value, str)
    if get_origin(kind) is Literal:
        return value in get_args(kind)
    if kind is int:
        return type(value) is int and value >= 0
    return any(_fits(value, each) for each in get_args(kind)) if get_args(kind) else type(value) is kind


def _described(kind: Any) -> str:
    plain = {Words: "one string, with spaces between the words", str: "a string", bool: "true or false", int: "a count"}
    if get_origin(kind) is Literal:
        return "one of " + ", ".join(map(repr, get_args(kind)))
    return plain.get(kind) or _described(get_args(kind)[0])  # the other is None

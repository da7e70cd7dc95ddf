"""What is known of a tokenizer, and of the model that it serves."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto

from torchlint.flow.events import Note, Scene, Site, Trace
from torchlint.flow.values.base import Value


class Tuning(Enum):
    """Cells. A change that mends a fault is written on every path, since its condition usually tests for that fault."""

    __hash__ = object.__hash__

    # Of a tokenizer.
    PAD_TOKEN = auto()
    PADDING_SIDE = auto()
    HAS_PADDED = auto()
    # Of a model.
    LAYERS = auto()  # the `Architecture`, until the code may have added layers
    OWN_VOCABULARY = auto()  # true while it has the embeddings of its checkpoint
    OWN_CONFIG = auto()  # true until the code reaches into `config`
    ADAPTER = auto()
    # Of the world.
    ADDED_TOKENS = auto()
    # Of a tensor of ids.
    ENCODED = auto()


@dataclass(slots=True, eq=False)
class Architecture(Value):
    name: str  # with which its classes start
    note: Note


@dataclass(slots=True, eq=False)
class NoPadToken(Value):
    note: Note


@dataclass(slots=True, eq=False)
class RightPadding(Value):
    trace: Trace
    is_certain: bool  # else it is the library's default, which the checkpoint may override


@dataclass(slots=True, eq=False)
class AddedTokens(Value):
    scene: Scene
    tokenizer: Value
    checkpoint: Value
    is_only_padding: bool
    are_literal: bool


@dataclass(slots=True, eq=False)
class Encoded(Value):
    """One call of a tokenizer."""

    site: Site
    tokenizer: Value
    may_pad: bool
    has_several_rows: bool
    is_padded: bool  # some row is shorter than the result
    side: Value


@dataclass(slots=True, eq=False)
class Adapter(Value):
    scene: Scene
    serial: int  # what is older hasn't seen its parameters
    is_loaded: bool


@dataclass(slots=True, eq=False)
class FrozenAdapter(Value):
    """Stands for the gradient of a model that has nothing to train, so that whatever may change that drops it."""

    scene: Scene
    is_loaded: bool  # else its configuration is for inference

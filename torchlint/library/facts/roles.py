"""What uses show an unknown value to be. Any use counts, even one that comes after the question."""

from __future__ import annotations

from typing import Literal

from torchlint.flow.values.base import Value
from torchlint.flow.values.facts import Fact, Flag

IS_TENSOR = Flag()
IS_MODULE = Flag()
IS_PARAMETER = Flag()
IS_MODEL_OUTPUT = Flag()  # a tensor, or a tuple or an object with tensors in it
MAY_BE_PACKED = Flag()  # a recurrent layer's output, where its input may be a `PackedSequence`
ARGUMENT_OF = Fact[Literal["model", "method", "helper"]]()  # an entry point's argument, or a part of one
HALF_MOVED_TO = Fact[Value]()  # of a batch: the placement to which its loop has moved one of its parts
IS_NAMESPACE = Flag()  # an `argparse.Namespace`
FIELD_NAME = Fact[str]()  # of an attribute or an entry

IS_DEVICE = Flag()
IS_DEVICE_OF_UNKNOWN = Flag()  # just the `.device` of something unknown, which may never have left the CPU

# For the device on which an entry point's caller keeps something.
IS_MODULE_DEVICE = Flag()  # that is the module whose method runs
IS_BATCH_DEVICE = Flag()  # that is an argument of `forward`
IS_INPUT_DEVICE = Flag()  # that is a model's input, or is annotated as a tensor
MAY_BE_GPU = Flag()  # a module's method takes it, or the code asks for it, or brings data back from it

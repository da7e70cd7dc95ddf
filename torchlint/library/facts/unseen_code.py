"""What code that isn't followed, or that may run at any time, can do to devices and modes."""

from __future__ import annotations

from torchlint.library.facts.dtypes import DTYPES
from torchlint.source import tree
from torchlint.source.parsing import Source
from torchlint.source.references import Code

SWITCH_GRAD_MODE = ("torch.no_grad", "torch.inference_mode", "torch.enable_grad")
SET_DEFAULT_DEVICE = ("torch.set_default_device", "torch.set_default_tensor_type")
SET_DEFAULT_DTYPE = ("torch.set_default_dtype", "torch.set_default_tensor_type")

_PLACE_MODELS = ("accelerate.Accelerator", "transformers.Trainer", "lightning.Trainer", "pytorch_lightning.Trainer")


def chooses_devices(code: Code) -> bool:
    """Whether it moves anything, says where to make it, asks about devices, or leaves all that to a framework."""
    return (
        any(map(_may_move, code.calls_of("to")))
        or code.calls("cuda")
        or code.accesses("is_cuda")
        or code.passes("device", "torch")
        or code.refers_to("torch.cuda", "torch.device", "torch.mps", *_PLACE_MODELS)
    )


def _may_move(call: tree.Call) -> bool:
    match call.arguments:
        case [tree.Argument(_, "dtype"), *rest]:
            return any(each.keyword == "device" for each in rest)
        case [tree.Argument(tree.Attribute(_, name))]:
            return name not in ("dtype", *DTYPES)
    return True


def names_cuda(code: Code) -> bool:
    """Whether it uses CUDA, or asks about it."""
    if code.calls("cuda") or code.accesses("is_cuda") or code.refers_to("torch.cuda"):
        return True
    texts = (
        each for each in code.node.walk() if isinstance(each, tree.Constant) and str(each.value).startswith("cuda")
    )
    return any(_is_used_as_a_device(code.source, each) for each in texts)


def _is_used_as_a_device(source: Source, text: tree.Constant) -> bool:
    parent = source.parents[text]
    match parent, source.parents[parent]:
        case tree.Argument(), tree.Call(tree.Attribute(_, "to" | "device" | "startswith")):
            return True
    return isinstance(parent, tree.Compare) or getattr(parent, "keyword", None) == "device"


def uses_autocast(code: Code) -> bool:
    """That of torch, or a framework's."""
    return code.refers_to("torch.autocast") or code.calls("autocast")

"""What code that isn't followed, or that may run at any time, can do to devices and modes."""

from __future__ import annotations

from torchlint.library.core.specs import names_with_model, spec_of
from torchlint.library.facts.dtypes import DTYPES
from torchlint.source import tree
from torchlint.source.parsing import Source, per_source
from torchlint.source.references import Code

SWITCH_GRAD_MODE = ("torch.no_grad", "torch.inference_mode", "torch.enable_grad")
SET_DEFAULT_DEVICE = ("torch.set_default_device", "torch.set_default_tensor_type")
SET_DEFAULT_DTYPE = ("torch.set_default_dtype", "torch.set_default_tensor_type")

_PLACE_MODELS = ("accelerate.Accelerator", "transformers.Trainer", "lightning.Trainer", "pytorch_lightning.Trainer")


def leaves_placing_to_a_framework(code: Code) -> bool:
    return code.refers_to(*_PLACE_MODELS, "lightning.Fabric") or code.calls("prepare", "setup_dataloaders")


def chooses_devices(code: Code) -> bool:
    """Whether it moves anything, says where to make it, asks about devices, or leaves all that to a framework."""
    return (
        any(map(_may_move, code.calls_of("to")))
        or code.calls("cuda")
        or code.accesses("is_cuda")
        or code.passes("device", "torch")
        or code.refers_to("torch.cuda", "torch.device", "torch.mps", *_PLACE_MODELS)
    )


@per_source
def keeps_data_in_place(source: Source, function: tree.Node) -> bool:
    """Whether the tensors that it gives are where those that it takes are, as far as its own file shows."""
    return not any(
        code.calls("cpu", "cuda", "numpy", "tolist", "type")
        or any(map(_may_leave, code.calls_of("to")))
        or _fills_a_cpu_tensor(code)
        for code in Code(source, function).with_its_callees()
    )


def _fills_a_cpu_tensor(code: Code) -> bool:
    """Assigning to a part of it copies from any device."""
    source = code.source
    factories = names_with_model("torch", "sized factory")
    calls = (source.parents[use] for each in factories for use in code.references(each))
    made = set()
    for call in (each for each in calls if isinstance(each, tree.Call)):
        match source.parents[call]:
            case tree.Assign([tree.Name(name)]) if all(each.keyword != "device" for each in call.arguments):
                made.add(name)
    targets = (each.targets[0] for each in (code.node.walk() if made else ()) if isinstance(each, tree.Assign))
    return any(isinstance(each, tree.Subscript) and getattr(each.value, "id", None) in made for each in targets)


def _may_leave(call: tree.Call) -> bool:
    """`.to(x.device)` joins another tensor, and any other move may go to the CPU."""
    match call.arguments:
        case [tree.Argument(tree.Attribute(tree.Name(), "device")), *_]:
            return False
    return getattr(call.func, "name", None) != "type_as" and _may_move(call)


def moves_in(code: Code) -> list[tree.Call]:
    named = (call for name in ("cpu", "cuda", "type_as") for call in code.calls_of(name))
    return [*filter(_may_move, code.calls_of("to")), *named]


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


def makes_weights(code: Code) -> bool:
    return code.refers_to("torch.nn.Parameter") or makes_layers(code)


def makes_layers(code: Code) -> bool:
    """Of those that have weights."""
    layers = (name for name in names_with_model("torch", "layer") if spec_of(name).layer in ("weighted", "pair"))
    return code.refers_to(*layers)


def uses_autocast(code: Code) -> bool:
    """That of torch, or a framework's."""
    return code.refers_to("torch.autocast") or code.calls("autocast")

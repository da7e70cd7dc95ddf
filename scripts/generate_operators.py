"""Writes the rows for torch's operators that have no row of their own, from the installed torch's schemas.

python scripts/generate_operators.py
"""

import inspect
import textwrap

import torch

from torchlint.library.core.specs import FOLDER, read_package
from torchlint.library.dispatch.assembly import Registry, register_models

FILE = FOLDER / "pytorch" / "torch.operators.toml"
OWNERS = {"torch": torch, "torch.Tensor": torch.Tensor}
# These change the device or the layout, take a view that autograd treats apart, or are no methods in Python.
LEFT_OUT = ("to_", "sparse", "quantize", "fake_quantize", "dequantize", "cudnn", "miopen", "mkldnn", "fbgemm", "pin_")


def overloads(name):
    packet = getattr(torch.ops.aten, name, None)
    found = [getattr(packet, each) for each in packet.overloads()] if hasattr(packet, "overloads") else []
    return [each for each in found if not any(argument.is_out for argument in each._schema.arguments)]


def kind_of(name):
    """None unless the operator gives one tensor, on the device of its first argument."""
    taking_tensors = [each for each in overloads(name) if any("Tensor" in str(a.type) for a in each._schema.arguments)]
    types = [[str(argument.type) for argument in each._schema.arguments] for each in taking_tensors]
    is_plain = bool(types) and all(each[0] == "Tensor" and not any("Device" in kind for kind in each) for each in types)
    if not is_plain or any([str(r.type) for r in each._schema.returns] != ["Tensor"] for each in taking_tensors):
        return None
    if all(torch.Tag.pointwise in each.tags for each in taking_tensors):
        return "pointwise"
    # With a second tensor that it needs, the first may be a 0-dim one on the CPU.
    return "other" if all(each.count("Tensor") == 1 for each in types) else None


def row(owner, names, *keys):
    lines = textwrap.wrap(" ".join(names), 120)
    return "\n".join(["[[api]]", f'in = "{owner}"', 'names = """', *lines, '"""', *keys, ""])


def generate():
    registry = Registry()
    register_models(registry)
    written = read_package("torch", FILE.with_name("torch.toml").read_text(encoding="utf-8")).named
    taken = {name.rpartition(".")[2] for name, keys in written.items() if name.rpartition(".")[0] in OWNERS and keys}
    taken |= {name.rpartition(".")[2] for name in registry.modelled_names() if name.rpartition(".")[0] in OWNERS}
    rows, pointwise = [], set()
    for owner, holder in OWNERS.items():
        public = [each for each in dir(holder) if each[0] != "_" != each[-1] and not each.startswith(LEFT_OUT)]
        public = [each for each in public if inspect.isroutine(getattr(holder, each))]
        kinds = {each: kind_of(each) for each in public if each not in taken}
        rows.append(row(owner, [name for name, kind in kinds.items() if kind], 'model = "operator"'))
        pointwise |= {name for name, kind in kinds.items() if kind == "pointwise" and hasattr(torch.Tensor, name)}
    rows.append(row("torch.Tensor", sorted(pointwise), 'shape = "input"'))
    return "\n".join(["# Written by scripts/generate_operators.py.\n", *rows])


if __name__ == "__main__":
    FILE.unlink(missing_ok=True)
    FILE.write_text(generate(), encoding="utf-8")

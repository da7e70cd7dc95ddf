"""Loss functions, as functions of `torch.nn.functional` and as layers."""

from __future__ import annotations

from dataclasses import replace

from torchlint.flow.arguments import Call
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, UNKNOWN, Const, Value
from torchlint.library.core.registry import Registry
from torchlint.library.core.schema import Spec
from torchlint.library.core.world import publish
from torchlint.library.events import Applied, Input
from torchlint.library.facts.devices import placement_of
from torchlint.library.facts.gradients import Operation
from torchlint.library.facts.shapes import ANY_SHAPE, SCALAR
from torchlint.library.tensor.operands import meet
from torchlint.library.tensor.tensors import Tensor, combine, require_tensor


def loss(m: Machine, spec: Spec, call: Call, weight: Input, options: Call, reduction: Value) -> Tensor:
    """`options` is the call that built the layer, or else the function's own."""
    name = spec.short_name
    sites = [call.site_of(i, each) for i, each in enumerate(("input", "target"))]
    given = [call.argument(i, each, UNKNOWN) for i, each in enumerate(("input", "target"))]
    operands = [
        (require_tensor(m, value, site, name, call.site), site) for value, site in zip(given, sites, strict=True)
    ]
    publish(
        m, Applied(name, operands, call.site, replace(options, keywords={**options.keywords, "reduction": reduction}))
    )
    operation = Operation("loss" if m.constant(reduction) == "mean" else "unaveraged loss", call.site)
    result = combine(m, operands, operation, is_pointwise=not spec.is_strict)
    meet(m, name, [weight, Input(placement_of(m, operands[0][0]), sites[0])], call.site)
    result.shape = SCALAR if m.constant(reduction) in ("mean", "sum", "batchmean") else ANY_SHAPE
    return result


def reduction_of(call: Call, position: int) -> Value:
    """`position` is that of the first option, from which on any may be the old `reduce`."""
    is_plain = len(call.positional) <= position and "reduce" not in call.keywords
    return call.named("reduction", Const("mean")) if is_plain else UNKNOWN


def _function(m: Machine, spec: Spec, call: Call) -> Value:
    weight = call.named("weight")
    placement = UNKNOWN if weight is ABSENT else placement_of(m, weight)
    return loss(m, spec, call, Input(placement, call.site_named("weight")), call, reduction_of(call, 3))


def register(registry: Registry) -> None:
    registry.family(_function, "loss")

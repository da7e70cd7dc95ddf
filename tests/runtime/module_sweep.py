"""Trains torch's own samples of every module on the GPU, with and without autocast. Prints each false error."""

import itertools
import warnings

import torch
from torch.testing._internal.common_modules import module_db
from torch.utils._pytree import tree_leaves

SAMPLES_FOR_EACH = 3
UNSAFE_UNDER_AUTOCAST = ("nn.BCELoss",)


def problem(module, sample, autocast):
    made, given = sample.constructor_input, sample.forward_input
    try:
        layer = module.module_cls(*made.args, **made.kwargs).to("cuda", torch.float32)
        with torch.autocast("cuda", enabled=autocast):
            results = tree_leaves(layer(*given.args, **given.kwargs))
        if results[0].requires_grad:
            results[0].abs().sum().backward()
    except Exception as error:
        return repr(error)[:200]
    gradients = [each.grad for each in layer.parameters() if each.grad is not None]
    return None if all(each.is_cuda for each in (results[0], *gradients)) else "a result is not on the GPU"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for module in module_db:
        for autocast in (False,) if module.name in UNSAFE_UNDER_AUTOCAST else (False, True):
            samples = module.module_inputs_func(module, "cuda", torch.float32, requires_grad=True, training=True)
            for sample in itertools.islice(samples, SAMPLES_FOR_EACH):
                if found := problem(module, sample, autocast):
                    print(f"{module.name}{' under autocast' * autocast}: {found}")
    print(f"swept {len(module_db)}")

"""Calls every public function and class of torch's CUDA modules. Prints each error that isn't a known limit."""

import contextlib
import importlib
import inspect
import re
import sys
import warnings

import torch

MODULES = (
    "cuda cuda.amp cuda.comm cuda.memory cuda.nccl cuda.nvtx cuda.profiler cuda.random cuda.tunable accelerator "
    "accelerator.memory backends.cuda backends.cudnn"
).split()
BEYOND_THE_SIMULATION = (
    r"Storage$|[Gg]raph$|_handle$|Allocator$|MemPool$|caching_allocator_alloc|GreenContext|\.nccl\.|\.tunable\."
    r"|accelerator\.get_device_capability|\.use_mem_pool"
)


def arguments():
    """By the names of the required parameters."""
    tensor = torch.ones(2, 2, device="cuda")
    return {
        **dict.fromkeys(("device", "peer_device", "seed", "res", "debug_mode", "data_ptr", "stream_ptr"), 0),
        **dict.fromkeys(("tensor", "obj"), tensor),
        **dict.fromkeys(("tensors", "inputs"), (tensor,)),
        "devices": [0],
        "enabled": True,
        "fraction": 1.0,
        "msg": "name",
        "range_id": torch.cuda.nvtx.range_start("name"),
        "stream": torch.cuda.current_stream(),
        "new_state": torch.cuda.get_rng_state(),
        "new_states": torch.cuda.get_rng_state_all(),
        "params": torch.backends.cuda.SDPAParams(*[tensor[None, None]] * 3, None, 0.0, False, False),
        "size": 8,
    }


def public_callables():
    found = {}
    for name in MODULES:
        module = importlib.import_module(f"torch.{name}")
        for attribute in getattr(module, "__all__", None) or vars(getattr(module, "m", module)):
            value = getattr(module, attribute, None)
            is_defined_there = str(getattr(value, "__module__", "")).startswith(("torch.cuda", module.__name__))
            if callable(value) and not attribute.startswith("_") and (is_defined_there or hasattr(module, "__all__")):
                found.setdefault(value, f"{name}.{attribute}")
    return found


def call(name, function, given):
    """False where the sweep has no arguments for it."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        parameters = []
    required = [each.name for each in parameters if each.default is each.empty and each.kind < each.VAR_POSITIONAL]
    required += ["devices"] * name.endswith((".broadcast", ".scatter")) * ("tensor" in required)
    if not set(required) <= set(given):
        return False
    result = function(*(given[each] for each in required))
    with result if hasattr(result, "__enter__") else contextlib.nullcontext():
        return True


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    limits = sys.modules["_torchlint.limits"]
    swept, given = 0, arguments()
    for function, name in public_callables().items():
        if inspect.isclass(function) and (issubclass(function, Exception) or name.endswith("SDPAParams")):
            continue
        try:
            swept += call(name, function, given)
        except Exception as error:
            if not (limits.is_beyond_the_simulation(error) and re.search(BEYOND_THE_SIMULATION, name)):
                print(f"{name}: {error!r:.200}")
    print(f"swept {swept}")

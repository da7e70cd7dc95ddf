"""Runs the lists from torch's own tests of CUDA's autocast. Prints each false error or wrong dtype."""

import warnings

import torch
from torch.testing._internal.autocast_test_lists import AutocastTestLists
from torch.utils._pytree import tree_leaves

NAMESPACES = {"torch": torch, "nn": torch._C._nn, "linalg": torch._C._linalg, "methods": torch.Tensor}
DTYPES = {"fp16": torch.float16, "fp32": torch.float32, "need_autocast_promote": torch.float32}
# No program calls cuDNN or the fused cells by these names. They are reported as "can't simulate".
CUDA_ONLY = ("cudnn_", "_thnn_fused_")


def cases():
    for title, rows in vars(AutocastTestLists(torch.device("cuda:0"))).items():
        namespace, _, policy = title.partition("_")
        for name, args, *rest in rows if namespace in NAMESPACES else ():
            kwargs = next((each for each in rest if isinstance(each, dict)), {})
            if not name.startswith(CUDA_ONLY) and name != "einsum":  # whose row can't be run
                yield name, getattr(NAMESPACES[namespace], name), args, kwargs, DTYPES.get(policy) or rest[-1]


def problem(function, args, kwargs, dtype):
    try:
        with torch.autocast("cuda"):
            result = tree_leaves(function(*args, **kwargs))[0]
    except Exception as error:
        return repr(error)[:200]
    if isinstance(result, torch.Tensor) and (result.dtype, result.is_cuda) != (dtype, True):
        return f"{result.dtype} on {result.device}, and not {dtype}"
    return None


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    swept = 0
    for name, *case in cases():
        swept += 1
        if found := problem(*case):
            print(f"{name}: {found}")
    print(f"swept {swept}")

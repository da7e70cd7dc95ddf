"""Runs torch's own samples of every operator with all inputs on the GPU. Prints each false error or wrong device."""

import itertools
import warnings

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map_only

SAMPLES_FOR_EACH = 2
DTYPES = {torch.float16, torch.bfloat16, torch.float64, torch.complex64, torch.int64, torch.int32, torch.bool}
# These need an operand on the CPU, or give a result there, on a real GPU too.
STAYS_ON_THE_CPU = ("cpu", "tensor_split", "to")


def on_the_gpu(tensor):
    return tensor.detach().cuda().requires_grad_(tensor.requires_grad)


def evaluate(operator, arguments):
    subject, args, kwargs = arguments
    results = [each for each in tree_leaves(operator(subject, *args, **kwargs)) if isinstance(each, torch.Tensor)]
    for result in results[:1]:
        if result.requires_grad and result.layout == torch.strided:
            result.abs().sum().backward()
    return results


def problem(operator, sample):
    arguments = (sample.input, sample.args, sample.kwargs)
    if "device" in sample.kwargs or not any(isinstance(each, torch.Tensor) for each in tree_leaves(arguments)):
        return None
    try:
        evaluate(operator, arguments)
    except Exception:  # the sample doesn't run on a CPU either
        return None
    try:
        results = evaluate(operator, tree_map_only(torch.Tensor, on_the_gpu, arguments))
    except Exception as error:
        return repr(error)[:200]
    return None if all(result.is_cuda for result in results) else "a result is not on the GPU"


def cuda_only_dtype_problems(operator):
    """In the dtypes that torch lists for CUDA, and not for the CPU."""
    for dtype in DTYPES & operator.supported_dtypes("cuda"):
        has_gradient = dtype in operator.supported_backward_dtypes("cuda")
        if dtype in (operator.supported_backward_dtypes if has_gradient else operator.supported_dtypes)("cpu"):
            continue
        for sample in itertools.islice(operator.sample_inputs("cuda", dtype, requires_grad=has_gradient), 8):
            try:
                evaluate(operator, (sample.input, sample.args, sample.kwargs))
            except Exception as error:
                if type(error).__name__ != "CannotSimulate":
                    yield f"{dtype}: {error!r:.200}"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    swept = 0
    for operator in op_db:
        for found in set(cuda_only_dtype_problems(operator)):
            print(f"{operator.name}: {found}")
        dtypes = operator.supported_dtypes("cpu")
        dtype = next((each for each in (torch.float32, torch.int64, torch.complex64) if each in dtypes), None)
        if dtype is None or operator.name in STAYS_ON_THE_CPU:
            continue
        has_gradient = operator.supports_autograd and dtype is not torch.int64
        samples = itertools.islice(operator.sample_inputs("cpu", dtype, requires_grad=has_gradient), SAMPLES_FOR_EACH)
        swept += 1
        for found in filter(None, (problem(operator, sample) for sample in samples)):
            print(f"{operator.name}: {found}")
    print(f"swept {swept}")

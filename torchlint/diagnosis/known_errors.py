"""The errors that `diagnose` knows. The first entry that fits is taken, so narrower ones come first."""

from __future__ import annotations

import re
from dataclasses import dataclass

from torchlint.diagnosis.pasted import Traceback

_MAX_LEAD = 300  # characters that a wrapping error may put before the known text


@dataclass(frozen=True)
class KnownError:
    """The fields `here`, `earlier` and `calls` are lists of names with spaces between."""

    name: str
    pattern: str  # for the message, with no backticks and on one line
    meaning: str
    help: str
    here: str = ""  # rules that report the statement which raises it
    earlier: str = ""  # rules that report a statement which leads to it later
    calls: str = ""  # the functions that raise it, to pick one out of a statement
    within: str = ""  # a pattern that the user's last statement, or a library frame under it, must have
    is_outside: bool = False  # unless a rule explains it, the cause is not in the source
    needs_a_rule: bool = False  # the text alone says too little


_MIXED = (
    r"Expected all tensors to be on the same device|indices should be either on cpu or on the same device"
    r"|Input and (parameter|hidden) tensors are not at the same device|Placeholder storage has not been allocated"
    r"|Input type \((torch\.cuda\.|MPS)\w+\) and weight type \(torch\.[A-Z]"
    r"|Input type \(torch\.[A-Z]\w+\) and weight type \((torch\.cuda\.|MPS)"
    r"|Expected object of (backend|device type) \w+ but got"
    r"|Tensor for .* is on CPU, but expected (it|them) to be on GPU"
)
_NONE_DEVICE = r"device\(\) received an invalid combination of arguments - got \(NoneType\)"
_META_WEIGHT = r"is on the meta device, we need a value"
_MOVES = "to cuda cpu"
_TRAINS = "train prepare prepare_model fit"
_BAD_STATE = r"Error\(s\) in loading state_dict"

KNOWN_ERRORS = (
    # Device maps, quantization and meta tensors
    KnownError(
        "offloaded-model-moved",
        r"You can't move a model that has some modules offloaded",
        "a `device_map` offloaded some of this model's layers, and then it can't be moved or cast with `.to()`",
        "drop the move, and send the inputs to `model.device`",
        here="move-after-device-map",
        calls=_MOVES,
    ),
    KnownError(
        "weight-not-loaded",
        _META_WEIGHT,
        "a weight was never loaded; most likely a shard of the checkpoint lacks a tensor that its index lists",
        "name the tensors with `--checkpoint DIR`, and download or convert the checkpoint again",
        calls="from_pretrained load_checkpoint_and_dispatch",
        within=r"\bfrom_pretrained\b|load_checkpoint_and_dispatch",
        is_outside=True,
    ),
    KnownError(
        "meta-weight",
        _META_WEIGHT,
        "a weight of this model is still a placeholder on the meta device",
        "load every weight, with `assign=True`, before the model is dispatched or run",
        here="meta-model-moved meta-model-run",
        earlier="load-into-meta left-on-meta",
        calls="dispatch_model",
    ),
    KnownError(
        "meta-tensor-copied",
        r"Cannot copy out of meta tensor",
        "this model has weights on the meta device, because it was built empty or a `device_map` offloaded them",
        "don't move a mapped model; give an empty one its weights with `assign=True`, or use `to_empty`",
        here="meta-model-moved move-after-device-map",
        earlier="load-into-meta left-on-meta",
        calls=_MOVES,
    ),
    KnownError(
        "meta-tensor-used",
        r"Tensor on device (meta is not|\S+ is not on the expected device meta)|cannot be called on meta tensors"
        r"|Expected all tensors to be on the same device[^.!]*\bmeta\b",
        "a tensor on the meta device, which has no data, is used in a computation",
        "load the weights, with `assign=True`, before the model runs",
        here="meta-model-run",
        earlier="load-into-meta left-on-meta",
    ),
    KnownError(
        "quantized-model-without-index",
        _NONE_DEVICE,
        "accelerate read no GPU index from a quantized model's `device_map`",
        'load the model with `device_map={"": torch.cuda.current_device()}`',
        earlier="quantized-map-without-index",
        calls=_TRAINS,
        within=r"\bprepare_model\b|\.(train|prepare|fit)\(",
    ),
    KnownError(
        "quantized-model-converted",
        r"is not supported for (quantized model|[48]-bit)|You cannot cast a (bitsandbytes|GPTQ) model",
        "a quantized model is moved or cast",
        "give the device and the dtype to `from_pretrained`, and drop this call",
        here="quantized-move-or-cast",
        calls=_MOVES + " half float",
    ),
    KnownError(
        "quantized-model-trained",
        r"You cannot perform fine-tuning on purely quantized models",
        "a quantized model is trained with no adapter",
        "wrap it with `peft.get_peft_model` first",
        earlier="quantized-training-without-adapter",
    ),
    KnownError(
        "mapped-model-in-distributed-run",
        r"You can't train a model that has been loaded (with device_map|in 8-bit|in 4-bit)",
        "this model's `device_map` doesn't put it on the one GPU that this process trains on",
        'load it with `device_map={"": local_rank}`',
        earlier="auto-map-in-distributed quantized-map-without-index",
        calls=_TRAINS,
    ),
    KnownError(
        "pipeline-moves-mapped-model",
        r"loaded with accelerate and therefore cannot be moved to a specific device",
        "a pipeline gets `device=` for a model that a `device_map` has placed",
        "drop `device=`",
        here="pipeline-device-with-map",
        calls="pipeline",
    ),
    # Devices
    KnownError(
        "optimizer-state-on-another-device",
        _MIXED + r"|Tensors of the same index must be on the same device",
        "the optimizer's state is on another device than its parameters",
        "move the model before the optimizer is created and its state is restored",
        earlier="optimizer-state-left-behind optimizer-before-move",
        calls="step",
        within=r"(?m)torch/optim/(?!lr_scheduler)\w+\.py \w+$(?![\s\S]*torch/nn/)|\.step\(\)",
    ),
    KnownError(
        "two-gpus",
        r"Expected all tensors to be on the same device[^.!]*cuda:\d+[^.!]*cuda:\d+",
        "tensors on two different GPUs meet",
        "take the device from a tensor or the model in place of a fixed one, and don't move a mapped model",
        here="device-mismatch",
        earlier="move-after-device-map global-rank-as-device local-rank-unset auto-map-in-distributed",
    ),
    KnownError(
        "mixed-devices",
        _MIXED,
        "tensors on different devices meet",
        "move the one that was left behind, or make it on the other's device",
        here="device-mismatch",
        earlier="discarded-conversion unregistered-parameter unregistered-layers local-rank-unset"
        " move-after-device-map",
    ),
    KnownError(
        "device-is-none",
        _NONE_DEVICE + r"|Expected a torch\.device with a specified index or an integer, but got: ?None"
        r"|Invalid device string: '\w+:None'",
        "None is used as a device",
        "choose a device for when it is None",
        here="none-as-device",
        earlier="local-rank-unset",
        calls="device set_device to",
    ),
    KnownError(
        "invalid-device",
        r"Invalid device string|Expected one of cpu, cuda|Device index must not be negative"
        r"|Expected a torch\.device with a specified index",
        "this doesn't name a device",
        'use an integer, or a string such as "cpu" or "cuda:0"',
        here="invalid-device none-as-device",
        calls="device set_device to cuda",
    ),
    KnownError(
        "no-such-gpu",
        r"invalid device ordinal|Invalid device id",
        "this machine has no GPU with that index",
        "use the local rank, and check `CUDA_VISIBLE_DEVICES`",
        here="global-rank-as-device",
        earlier="global-rank-as-device",
        calls="set_device to cuda",
        is_outside=True,
    ),
    KnownError(
        "no-cuda",
        r"Torch not compiled with CUDA enabled|Found no NVIDIA driver|No CUDA GPUs are available"
        r"|has no attribute '_cuda_\w+'",
        "the code asks for CUDA, and this machine or this build of torch has none",
        "install a CUDA build and a driver, or choose the device with `torch.cuda.is_available()`",
        here="hard-coded-cuda unguarded-cuda-call",
        earlier="availability-not-called",
        calls="to cuda set_device synchronize",
        is_outside=True,
    ),
    KnownError(
        "out-of-memory",
        r"(CUDA|CUDA error:|MPS backend) out of memory",
        "the GPU has too little free memory, and this is only where it ran out",
        "use a smaller batch or dtype, evaluate under `torch.no_grad()`, and see what else holds the GPU",
        is_outside=True,
    ),
    KnownError(
        "gpu-tensor-to-numpy",
        r"can't convert \S+ (device type )?tensor to numpy",
        "a tensor on the GPU is converted to NumPy",
        "call `.cpu()` first",
        here="gpu-tensor-to-host",
        calls="numpy array asarray",
    ),
    KnownError(
        "lengths-on-gpu",
        r"'lengths' argument should be a 1D CPU int64 tensor",
        "the lengths of a packed sequence aren't on the CPU",
        "pass `lengths.cpu()`",
        here="needs-cpu-tensor",
        calls="pack_padded_sequence",
    ),
    KnownError(
        "float64-on-mps",
        r"Cannot convert a MPS Tensor to float64",
        "a float64 tensor goes to MPS, which has no such dtype",
        "cast it with `.float()` before the move",
        here="float64-on-mps",
        calls="to double tensor",
    ),
    # Checkpoints
    KnownError(
        "checkpoint-from-another-device",
        r"Attempting to deserialize object on (a )?\w+ device",
        "the checkpoint was saved on a device that this machine lacks",
        'pass `map_location="cpu"`',
        here="load-without-map-location",
        calls="load",
    ),
    KnownError(
        "weights-only",
        r"Weights only load failed",
        "the checkpoint holds more than tensors, and `torch.load` refuses that by default from torch 2.6",
        "allow its classes with `torch.serialization.add_safe_globals`, or save only tensors",
        here="refused-by-weights-only",
        calls="load",
        is_outside=True,
    ),
    KnownError(
        "damaged-checkpoint",
        r"PytorchStreamReader failed|Error while deserializing header|invalid load key",
        "the checkpoint file is cut short, or is not a checkpoint",
        "download it again; `--checkpoint DIR` names the damaged shard",
        calls="load load_file from_pretrained",
        is_outside=True,
    ),
    KnownError(
        "wrapper-prefix",
        _BAD_STATE + r'.*key\(s\) in state_dict: "(module|_orig_mod)\.',
        "one side's keys have the prefix that DataParallel, DDP or `torch.compile` adds, and the other's don't",
        "save and load the state of the model inside the wrapper",
        earlier="wrapper-prefix-mismatch",
        calls="load_state_dict",
    ),
    KnownError(
        "size-mismatch",
        _BAD_STATE + r".*size mismatch for",
        "the checkpoint was saved from a model of other sizes",
        "build the model with the configuration that it was trained with",
        calls="load_state_dict from_pretrained",
        is_outside=True,
    ),
    KnownError(
        "missing-keys",
        _BAD_STATE,
        "the checkpoint's keys aren't this model's",
        'compare the two lists of keys; the weights may be under a key such as "model" or "state_dict"',
        earlier="wrapper-prefix-mismatch unregistered-layers",
        calls="load_state_dict",
        is_outside=True,
    ),
    KnownError(
        "state-dict-used-as-model",
        r"'(collections\.)?OrderedDict' object (has no attribute '(eval|train|to|cuda|cpu|half|parameters)'"
        r"|is not callable)|'_IncompatibleKeys' object|Expected state_dict to be dict-like",
        "a model and its state dict are mixed up",
        "build the model, and call `model.load_state_dict(state)` as a statement of its own",
        here="path-as-state-dict",
        earlier="state-dict-as-model",
    ),
    KnownError(
        "rng-state-on-gpu",
        r"RNG state must be a torch\.ByteTensor",
        "a generator's state was loaded onto the GPU",
        'load with `map_location="cpu"`, or call `.cpu()` on the state',
        earlier="rng-state-on-gpu",
        calls="set_rng_state set_rng_state_all set_state",
    ),
    # Optimizers and autograd
    KnownError(
        "non-leaf-optimized",
        r"can't optimize a non-leaf Tensor",
        "the optimizer gets the result of an operation, such as `.to()`, in place of a leaf tensor",
        "create the tensor with `device=` and `requires_grad=True`",
        earlier="non-leaf-parameter",
    ),
    KnownError(
        "no-parameters",
        r"optimizer got an empty parameter list",
        "the optimizer gets no parameters: their iterator is spent, or the model has registered none",
        "make a list of the parameters, and keep layers in an `nn.ModuleList`",
        earlier="spent-parameter-iterator unregistered-layers unregistered-parameter",
    ),
    KnownError(
        "half-gradients-scaled",
        r"Attempting to unscale FP16 gradients",
        "a GradScaler is used with float16 parameters",
        "keep the trained parameters in float32, and let autocast do the rest",
        earlier="half-parameters-with-scaler",
    ),
    KnownError(
        "scaler-out-of-order",
        r"has already been called (on this optimizer )?since the last update|unscale_\(\) is being called after step"
        r"|No inf checks were recorded|but _scale is None",
        "a GradScaler's calls are out of order",
        "call `scale(loss).backward()`, `step` and `update` once each for every step",
        earlier="scaler-misuse",
    ),
    KnownError(
        "loss-without-graph",
        r"does not require grad and does not have a grad_fn",
        "the loss is cut off from the parameters, or they are all frozen",
        "look for `torch.tensor(...)`, `.item()`, `.detach()` or `no_grad` on the way to it",
        earlier="graph-cut checkpoint-without-gradient",
        calls="backward grad",
    ),
    KnownError(
        "graph-used-twice",
        r"Trying to backward through the graph a second time",
        "this loss depends on a graph that an earlier `backward` has freed",
        "detach what is carried over from the last step, or sum the losses and call `backward` once",
        earlier="backward-twice",
        calls="backward",
    ),
    KnownError(
        "leaf-changed-in-place",
        r"leaf Variable that requires grad (is being|has been) used in an in-place operation",
        "a leaf that requires gradients is changed in place",
        "do it under `torch.no_grad()`",
        here="inplace-on-leaf",
    ),
    KnownError(
        "saved-tensor-changed",
        r"needed for gradient computation has been modified by an inplace operation",
        "a tensor that `backward` needs was changed in place",
        "use the out-of-place form; `torch.autograd.set_detect_anomaly(True)` names the operation",
        earlier="inplace-on-saved",
        calls="backward",
    ),
    KnownError(
        "grad-tensor-to-numpy",
        r"Can't call numpy\(\) on (Tensor|Variable) that requires grad",
        "a tensor that requires gradients is converted to NumPy",
        "call `.detach()` first",
        here="grad-tensor-to-numpy",
        calls="numpy array asarray",
    ),
    KnownError(
        "unsafe-to-autocast",
        r"are unsafe to autocast",
        "binary cross-entropy runs under autocast",
        "use `BCEWithLogitsLoss` on the logits",
        here="unsafe-under-autocast",
    ),
    KnownError(
        "inference-tensor-trained",
        r"Inference tensors cannot be saved for backward",
        "a tensor from `inference_mode` goes into a layer that trains",
        "make it under `torch.no_grad()`, or clone it",
        here="inference-tensor-in-autograd",
    ),
    KnownError(
        "scheduler-without-metric",
        r"step\(\) missing 1 required positional argument: 'metrics'",
        "`ReduceLROnPlateau` steps with no metric",
        "pass the validation loss",
        here="scheduler-argument",
        calls="step",
    ),
    # Dtypes and modules
    KnownError(
        "target-dtype",
        r"expected (scalar type|target dtype to be) Long\b|Found dtype \w+ but expected|nll_loss\S* not implemented for"
        r"|result type \w+ can't be cast to the desired output type|Expected floating point type for target",
        "the target of a loss has the wrong dtype",
        "class indices must be `long`, and other targets must have the prediction's dtype",
        here="wrong-target-dtype dtype-mismatch",
        earlier="wrong-target-dtype",
    ),
    KnownError(
        "mixed-dtypes",
        r"(must|to) have the same dtype|expected scalar type \w+ but found|Input type \(.*\) should be the same"
        r"|mixed dtype \(CPU\)|to have one of the following scalar types",
        "tensors of different dtypes meet",
        "cast the input to the model's dtype; NumPy's floats are float64",
        here="dtype-mismatch",
        earlier="discarded-conversion",
    ),
    KnownError(
        "bfloat16-to-numpy",
        r"Got unsupported ScalarType BFloat16",
        "a bfloat16 tensor is converted to NumPy, which has no such dtype",
        "call `.float()` first",
        here="bfloat16-to-numpy",
        calls="numpy array asarray",
    ),
    KnownError(
        "half-overflow",
        r"value cannot be converted to type (at|c10)::Half without overflow",
        "a float16 tensor is filled with a number that it can't hold",
        "use `torch.finfo(tensor.dtype).min`",
        here="half-overflow",
        calls="masked_fill masked_fill_ fill_ full",
    ),
    KnownError(
        "array-as-tensor",
        r"must be Tensor, not numpy\.ndarray|'numpy\.ndarray' object has no attribute '(to|cuda|cpu|dim)'",
        "a NumPy array is used as a tensor",
        "convert it with `torch.as_tensor`",
        here="array-as-tensor",
    ),
    KnownError(
        "tensor-over-parameter",
        r"cannot assign '\S+' as parameter",
        "a plain tensor is assigned in place of a parameter",
        "wrap it in `nn.Parameter`",
        here="tensor-over-parameter",
    ),
    KnownError(
        "module-not-initialized",
        r"before Module\.__init__\(\) call|object has no attribute '_(modules|parameters|backward_hooks)'",
        "a module's `__init__` doesn't call its base class's first",
        "start it with `super().__init__()`",
        earlier="missing-super-init",
    ),
    # Distributed training and data
    KnownError(
        "attribute-of-wrapper",
        r"'(Distributed)?DataParallel' object has no attribute",
        "the attribute belongs to the model inside the wrapper",
        "go through `.module`",
        here="attribute-through-wrapper",
    ),
    KnownError(
        "model-wrapped-before-move",
        r"device_ids and output_device arguments only work with|input module must be on the same type of devices"
        r"|module must have its parameters and buffers on device",
        "the model isn't on the GPU that its parallel wrapper expects",
        "move the whole model to the first of `device_ids`, and then wrap it",
        earlier="ddp-before-move",
        calls="DistributedDataParallel DDP",
    ),
    KnownError(
        "collective-on-cpu",
        r"No backend type associated with device type cpu|Tensors must be CUDA and dense",
        "a collective gets a CPU tensor, and the backend is NCCL",
        "make the tensor on this rank's GPU",
        here="collective-on-cpu",
    ),
    KnownError(
        "sampler-with-shuffle",
        r"sampler option is mutually exclusive with|expected unspecified shuffle option",
        "a DataLoader gets `shuffle=True` although something else decides the order",
        "drop `shuffle`, and let the sampler or the dataset shuffle",
        here="sampler-with-shuffle",
        calls="DataLoader",
    ),
    KnownError(
        "cuda-in-loader",
        r"Cannot re-initialize CUDA in forked subprocess|cannot pin '\S+' only dense CPU tensors",
        "a dataset makes GPU tensors, which forked workers and `pin_memory` can't handle",
        "keep the data on the CPU, and move each batch in the loop",
        earlier="cuda-in-workers",
    ),
    # Any library raises these, so they are known only where a rule has a finding.
    KnownError(
        "missing-module-attribute",
        r"object has no attribute '(device|module)'",
        "`.device` or `.module` is read from a plain module",
        "take the device from a parameter, and use `.module` only on a wrapper",
        here="missing-module-attribute",
        needs_a_rule=True,
    ),
    KnownError(
        "changed-api",
        r"unexpected keyword argument|module '\S+' has no attribute|cannot import name|No module named"
        r"|is now removed",
        "the installed release of a library lacks this name or argument",
        "use its replacement, or the release that the code was written for",
        here="removed-api unavailable-api unknown-keyword deprecated-api",
        needs_a_rule=True,
    ),
)


def recognize(traceback: Traceback, surroundings: str = "") -> KnownError | None:
    """The known text must start on the message's first line: what follows may be the rest of the log."""
    plain = traceback.message.replace("`", "")
    message, lead = " ".join(plain.split()), min(len(plain.partition("\n")[0]), _MAX_LEAD)
    fitting = [
        (found.start(), known)
        for known in KNOWN_ERRORS
        if (found := re.search(known.pattern, message))
        and found.start() < lead
        and re.search(known.within, surroundings)
    ]
    return min(fitting, key=lambda each: each[0])[1] if fitting else None

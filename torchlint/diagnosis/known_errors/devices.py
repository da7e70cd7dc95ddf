"""Errors of devices, device maps and meta tensors."""

from torchlint.diagnosis.known_errors.entry import KnownError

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

ERRORS = (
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
        means="quantized-map-without-index",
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
        means="quantized-training-without-adapter",
    ),
    KnownError(
        "mapped-model-in-distributed-run",
        r"You can't train a model that has been loaded (with device_map|in 8-bit|in 4-bit)",
        "this model's `device_map` doesn't put it on the one GPU that this process trains on",
        'load it with `device_map={"": local_rank}`',
        earlier="auto-map-in-distributed quantized-map-without-index",
        calls=_TRAINS,
        means="auto-map-in-distributed",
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
        topic="device",
        means="optimizer-state-left-behind",
    ),
    KnownError(
        "two-gpus",
        r"Expected all tensors to be on the same device[^.!]*cuda:\d+[^.!]*cuda:\d+",
        "tensors on two different GPUs meet",
        "take the device from a tensor or the model in place of a fixed one, and don't move a mapped model",
        here="device-mismatch",
        earlier="move-after-device-map global-rank-as-device local-rank-unset auto-map-in-distributed"
        " same-gpu-on-every-rank",
        topic="device",
    ),
    KnownError(
        "mixed-devices",
        _MIXED,
        "tensors on different devices meet",
        "move the one that was left behind, or make it on the other's device",
        here="device-mismatch",
        earlier="discarded-conversion unregistered-parameter unregistered-layers local-rank-unset"
        " move-after-device-map model-left-on-cpu layer-made-in-forward",
        topic="device",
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
        topic="device",
    ),
    KnownError(
        "invalid-device",
        r"Invalid device string|Expected one of cpu, cuda|Device index must not be negative"
        r"|Expected a torch\.device with a specified index",
        "this doesn't name a device",
        'use an integer, or a string such as "cpu" or "cuda:0"',
        here="invalid-device none-as-device",
        calls="device set_device to cuda",
        topic="device",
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
        earlier="graph-kept graph-kept-in-buffer inference-with-grad same-gpu-on-every-rank",
        is_outside=True,
    ),
    KnownError(
        "gpu-tensor-to-numpy",
        r"can't convert \S+ (device type )?tensor to numpy",
        "a tensor on the GPU is converted to NumPy",
        "call `.cpu()` first",
        here="gpu-tensor-to-host",
        calls="numpy array asarray",
        topic="device",
    ),
    KnownError(
        "lengths-on-gpu",
        r"'lengths' argument should be a 1D CPU int64 tensor",
        "the lengths of a packed sequence aren't on the CPU",
        "pass `lengths.cpu()`",
        here="needs-cpu-tensor",
        calls="pack_padded_sequence",
        topic="device",
    ),
    KnownError(
        "generator-on-another-device",
        r"Expected a '\w+' device type for generator but found",
        "a generator draws numbers for another kind of device than its own",
        "make the generator with that device, or draw on the CPU and move the result",
        here="generator-device",
    ),
    KnownError(
        "float64-on-mps",
        r"Cannot convert a MPS Tensor to float64",
        "a float64 tensor goes to MPS, which has no such dtype",
        "cast it with `.float()` before the move",
        here="float64-on-mps",
        calls="to double tensor",
    ),
)

"""Errors of several processes, and of loaders."""

from torchlint.diagnosis.known_errors.entry import KnownError

ERRORS = (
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
        means="ddp-before-move",
    ),
    KnownError(
        "collective-on-cpu",
        r"No backend type associated with device type cpu|Tensors must be CUDA and dense",
        "a collective gets a CPU tensor, and the backend is NCCL",
        "make the tensor on this rank's GPU",
        here="collective-on-cpu",
    ),
    KnownError(
        "collective-timeout",
        r"Watchdog caught collective operation timeout|Timed out waiting \d+ms for \w+ operation"
        r"|NCCL communicator was aborted|Connection closed by peer \[|\]:\d+: Connection reset by peer",
        "this rank waited in a collective that another rank never made, or the other has died",
        "look for a collective or a backward pass that only some ranks get to, and for another rank's own error",
        earlier="collective-on-one-rank rank-skips-batch",
        is_secondary=True,
    ),
    KnownError(
        "unused-parameters",
        r"Expected to have finished reduction in the prior iteration",
        "DDP waited for the gradient of a parameter that took no part in the loss",
        "remove or freeze the unused layer, or pass `find_unused_parameters=True`",
        earlier="ddp-unused-parameter",
        means="ddp-unused-parameter",
    ),
    KnownError(
        "parameter-ready-twice",
        r"Expected to mark a variable ready only once",
        "DDP got a parameter's gradient twice in one step, as from reentrant checkpointing or a use outside `forward`",
        "checkpoint with `use_reentrant=False`, and run the model only through its wrapper",
    ),
    KnownError(
        "no-process-group",
        r"Default process group (has not been|is not) initialized",
        "a collective or DDP is used with no process group",
        "call `init_process_group` first, and start the script with torchrun",
        here="no-process-group",
    ),
    KnownError(
        "ranks-share-a-gpu",
        r"(NCCL error .{0,600})?Duplicate GPU detected",
        "two ranks use one GPU",
        "call `torch.cuda.set_device(local_rank)`, and put the model on that device",
        earlier="same-gpu-on-every-rank local-rank-unset",
        means="same-gpu-on-every-rank",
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
        means="cuda-in-workers",
    ),
)

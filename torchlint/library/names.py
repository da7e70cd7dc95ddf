"""Dotted names from outside the project: their usual spelling, and what unmodelled ones can be trusted not to do."""

from __future__ import annotations

import re
import sys
from functools import cache

PACKAGES = frozenset(["torch", "torchvision", "transformers", "accelerate", "peft", "trl", "numpy", "tqdm"])

_SPELLINGS = [
    (re.compile(pattern), usual)
    for pattern, usual in (
        (r"torch\.nn\.(?:modules(?:\.[a-z_]+)?|parameter)\.([A-Z]\w+)", r"torch.nn.\1"),
        (r"torch\.nn\.parallel(?:\.data_parallel)?\.DataParallel", "torch.nn.DataParallel"),
        (r"torch\.nn\.parallel\.distributed\.(\w+)", r"torch.nn.parallel.\1"),
        (r"torch\.optim\.[a-z_]+\.(SGD|ASGD|LBFGS|[A-Z]\w*(?:Adam|Ada|prop)\w*|Ada\w+|Optimizer)", r"torch.optim.\1"),
        (r"torch\.utils\.data\.(?:dataloader|dataset|distributed|sampler)\.([A-Z]\w+)", r"torch.utils.data.\1"),
        (r"torch\.autograd\.variable\.Variable", "torch.autograd.Variable"),
        (r"torch\.(amp|cuda\.amp)\.grad_scaler\.GradScaler", r"torch.\1.GradScaler"),
        (r"torch\.serialization\.(load|save)", r"torch.\1"),
        (r"torch\.random\.(set_rng_state)", r"torch.\1"),
        (r"torch\.autograd\.(?:grad_mode\.)?(no_grad|enable_grad|inference_mode|set_grad_enabled)", r"torch.\1"),
        (r"torch\.(amp|cuda\.amp)\.autocast_mode\.autocast", r"torch.\1.autocast"),
        (r"torch\.distributions\.[a-z_]+\.([A-Z]\w+)", r"torch.distributions.\1"),
        (r"torch\.nn\.utils\.clip_grad\.(\w+)", r"torch.nn.utils.\1"),
        (r"torch\.distributed\.distributed_c10d\.(\w+)", r"torch.distributed.\1"),
        (r"torch\.distributed\.fsdp\.fully_sharded_data_parallel\.(\w+)", r"torch.distributed.fsdp.\1"),
        (r"transformers\.pipelines\.pipeline", "transformers.pipeline"),
        (r"(transformers|peft|trl)(?!\.pytorch_transformers)(?:\.[a-z_0-9]+)+\.([A-Z]\w+)", r"\1.\2"),
        (r"peft(?:\.[a-z_]+)+\.(get_peft_model|prepare_model_for_\w+)", r"peft.\1"),
        (r"(?:accelerate|transformers)(?:\.[a-z_]+)*\.(init_empty_weights|infer_auto_device_map)", r"accelerate.\1"),
        (r"accelerate\.(?:big_modeling|accelerator)\.(\w+)", r"accelerate.\1"),
        (r"tqdm\.(?:auto|notebook|autonotebook|std)\.tqdm", "tqdm.tqdm"),
    )
]

# These may move a module, fill in a None, or call back into the project.
_CHANGES_ITS_ARGUMENTS = re.compile(
    r"builtins\.(exec|eval|map|delattr)|functools\.|operator\.|threading\.|multiprocessing\.|concurrent\."
    r"|asyncio\.|contextlib\.|torch\.(distributed\.[a-z_]+\.|multiprocessing|ao|quantization|jit|fx|func|hub|nn\.parallel)"
    r"|torch\.(nn\.utils\.(?!clip)|utils\.(?!data|tensorboard)|nn\.[A-Z]|nn\.modules\.utils|optim\.swa)"
)
_LEAVES_ITS_ARGUMENTS = re.compile(
    r"(torch|numpy|tqdm|sklearn\.metrics|matplotlib|wandb|safetensors\.torch\.save)\b|transformers\.get_"
)
_CHANGES_THE_DEFAULT_DEVICE = re.compile(
    r"contextlib\.(?!nullcontext|suppress|redirect|closing)|torch\.(distributed|utils|_)"
)

_TRANSPARENT_DECORATORS = re.compile(
    r"torch\.(no_grad|enable_grad|inference_mode|compile|jit\.\w+|(\w+\.)*autocast)"
    r"|functools\.(wraps|cache|lru_cache)|abc\.abstractmethod|typing(_extensions)?\.(final|override)"
    r"|contextlib\.contextmanager|streamlit\.cache\w*|spaces\.GPU"
)


@cache
def usual_spelling(name: str) -> str:
    for pattern, usual in _SPELLINGS:
        if found := pattern.fullmatch(name):
            return found.expand(usual)
    return name


@cache
def leaves_its_arguments(name: str) -> bool:
    is_known = name.partition(".")[0] in sys.stdlib_module_names or bool(_LEAVES_ITS_ARGUMENTS.match(name))
    return is_known and not _CHANGES_ITS_ARGUMENTS.match(name)


def leaves_the_default_device(name: str) -> bool:
    """Whether `with name(...)` can be trusted not to change where new tensors are made."""
    return leaves_its_arguments(name.replace("contextlib", "io")) and not _CHANGES_THE_DEFAULT_DEVICE.match(name)


@cache
def is_transparent_decorator(name: str) -> bool:
    return bool(_TRANSPARENT_DECORATORS.fullmatch(name))


def is_command_decorator(name: str) -> bool:
    """Whether the function that it decorates is started from the command line."""
    return name.startswith(("click.", "hydra.main"))


def leaves_the_modes(decorator: str) -> bool:
    return decorator.startswith("builtins.") or is_transparent_decorator(decorator) or is_command_decorator(decorator)

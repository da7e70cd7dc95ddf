"""The functions, classes and modules that were added, deprecated or removed, and the private ones with a public twin.

scripts/check_api_history.py holds the releases against the source of each, and tests/test_api_tables.py against what
is installed.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from torchlint.library.api.changes import Change

# Only what is old enough to be in use, and new enough to be missing from a pin.
_ADDED = {
    "torch": {
        "1.2": "optim.AdamW",
        "1.6": "cuda.amp.autocast",
        "1.7": "linalg outer nn.SiLU nn.functional.silu",
        "1.8": "use_deterministic_algorithms linalg.solve linalg.eigh linalg.qr linalg.cholesky linalg.svd",
        "1.9": "inference_mode nn.Mish testing.assert_close linalg.eig linalg.multi_dot linalg.lstsq "
        "linalg.vector_norm",
        "1.10": "autocast optim.RAdam optim.NAdam optim.lr_scheduler.LinearLR optim.lr_scheduler.SequentialLR",
        "1.11": "utils.data.default_collate linalg.lu_factor linalg.solve_triangular",
        "1.12": "amp.autocast backends.mps set_float32_matmul_precision",
        "1.13": "optim.lr_scheduler.PolynomialLR distributed.all_gather_into_tensor",
        "2.0": "compile func mps set_default_device nn.functional.scaled_dot_product_attention "
        "optim.lr_scheduler.LRScheduler",
        "2.1": "compiler nn.utils.parametrizations.weight_norm",
        "2.3": "amp.GradScaler nn.attention get_default_device compiler.is_compiling",
        "2.4": "amp.custom_fwd amp.custom_bwd nn.RMSNorm nn.functional.rms_norm library.custom_op "
        "library.register_fake serialization.add_safe_globals get_autocast_dtype",
        "2.5": "nn.Buffer optim.Adafactor serialization.safe_globals nn.attention.flex_attention",
        "2.6": "accelerator distributed.fsdp.fully_shard",
        "2.9": "optim.Muon",
    },
    "torchvision": {
        "0.9": "transforms.InterpolationMode",
        "0.13": "models.ResNet18_Weights models.ResNet50_Weights models.VGG16_Weights",
        "0.14": "models.get_model",
        "0.15": "transforms.v2",
        "0.16": "tv_tensors transforms.v2.ToImage",
    },
}
_INITIALIZERS = (
    "uniform normal constant eye dirac xavier_uniform xavier_normal kaiming_uniform kaiming_normal orthogonal sparse"
)
_TRANSFORMS_OF_FUNCTIONS = "vmap grad vjp jvp jacrev jacfwd hessian functionalize"


def _replaced(name: str, deprecated: str | None, removed: str | None, by: str, since: str | None = None) -> Change:
    return Change(name, deprecated=deprecated, removed=removed, successor=by, successor_added=since)


def _renamed(name: str, deprecated: str | None, removed: str | None, to: str, since: str | None = None) -> Change:
    return replace(_replaced(name, deprecated, removed, to, since), is_renamed=True)


def _advised(change: Change, advice: str) -> Change:
    return replace(change, advice=advice)


def _quiet(change: Change) -> Change:
    return replace(change, is_quiet=True)


def _private(name: str, twin: str, since: str) -> Change:
    return Change(name, is_private=True, successor=twin, successor_added=since, is_renamed=True)


def _linear_algebra() -> Iterator[Change]:
    """Each of these is a method of tensors too."""
    for name, deprecated, removed, successor, since, advice in (
        ("solve", "1.9", "1.12", "linalg.solve", "1.8", "(A, B)`, which takes the matrix first and returns no LU"),
        ("symeig", "1.9", "2.0", "linalg.eigh", "1.8", '(A, UPLO="U")`, or `eigvalsh` for the values alone'),
        ("eig", "1.9", "1.13", "linalg.eig", "1.9", "`, which returns complex tensors"),
        ("lstsq", "1.9", "1.13", "linalg.lstsq", "1.9", "(A, B).solution`, which takes the matrix first"),
        ("qr", "1.9", "2.14", "linalg.qr", "1.8", "`, with `mode` for `some`"),
        ("cholesky", "1.9", "2.14", "linalg.cholesky", "1.10", "`"),
        ("lu", "1.13", None, "linalg.lu_factor", "1.11", "`, or `lu_factor_ex` for `get_infos`"),
        ("lu_solve", "1.13", None, "linalg.lu_solve", "1.13", "(LU, pivots, B)`, which takes `B` last"),
        ("triangular_solve", "1.11", None, "linalg.solve_triangular", "1.11", "(A, B, upper=True)`, with `A` first"),
        ("rfft", "1.7", "1.8", "fft.rfft", "1.7", "` or `fft.fftn`, which return complex tensors"),
        ("irfft", "1.7", "1.8", "fft.irfft", "1.7", "` or `fft.ifftn`, which take complex tensors"),
        ("ifft", "1.7", "1.8", "fft.ifft", "1.7", "`, which takes complex tensors"),
        ("gesv", "1.1", "1.2", "linalg.solve", "1.8", "(A, B)`, which takes the matrix first and returns no LU"),
        ("gels", "1.2", "1.3", "linalg.lstsq", "1.9", "(A, B).solution`, which takes the matrix first"),
        ("potrf", "1.0", "1.2", "linalg.cholesky", "1.10", "(A, upper=True)`"),
        ("potri", "1.1", "1.2", "cholesky_inverse", "1.1", "(U, upper=True)`"),
        ("potrs", "1.1", "1.2", "cholesky_solve", "1.1", "(B, U, upper=True)`"),
        ("trtrs", "1.1", "1.2", "linalg.solve_triangular", "1.11", "(A, B, upper=True)`, with `A` first"),
        ("btrifact", "1.1", "1.2", "linalg.lu_factor", "1.11", "`"),
        ("btrisolve", "1.1", "1.2", "linalg.lu_solve", "1.13", "(LU, pivots, B)`, which takes `B` last"),
    ):
        for owner in ("torch", "torch.Tensor"):
            change = _replaced(f"{owner}.{name}", deprecated, removed, f"torch.{successor}", since)
            yield _advised(change, f"use `torch.{successor}{advice}")


def _mixed_precision() -> Iterator[Change]:
    for device, name, since in (
        ("cuda", "autocast", "1.12"),
        ("cuda", "GradScaler", "2.3"),
        ("cpu", "autocast", "1.12"),
        ("cpu", "GradScaler", "2.3"),
        ("cuda", "custom_fwd", "2.4"),
        ("cuda", "custom_bwd", "2.4"),
    ):
        argument = f'device_type="{device}"' if name.startswith("custom") else f'"{device}"'
        change = _replaced(f"torch.{device}.amp.{name}", "2.4", None, f"torch.amp.{name}", since)
        yield _advised(change, f"use `torch.amp.{name}({argument}, ...)`")


_TORCH = (
    *_linear_algebra(),
    *_mixed_precision(),
    _replaced("torch.matrix_rank", "1.9", "1.13", "torch.linalg.matrix_rank", "1.8"),
    _replaced("torch.chain_matmul", "1.9", None, "torch.linalg.multi_dot", "1.9"),
    _advised(_replaced("torch.range", "1.0", None, "torch.arange"), "use `torch.arange`, which leaves out the end"),
    _quiet(_renamed("torch.ger", "1.7", None, "torch.outer", "1.7")),
    _advised(
        _quiet(_replaced("torch.svd", "1.8", None, "torch.linalg.svd", "1.8")),
        "use `torch.linalg.svd(A, full_matrices=False)`, which returns `Vh` for `V`",
    ),
    _advised(
        _quiet(_replaced("torch.norm", "1.7", None, "torch.linalg.vector_norm", "1.9")),
        "use `torch.linalg.vector_norm` or `matrix_norm`",
    ),
    _replaced("torch.set_deterministic", "1.8", "1.10", "torch.use_deterministic_algorithms", "1.8"),
    _renamed("torch.is_deterministic", "1.8", "1.10", "torch.are_deterministic_algorithms_enabled", "1.8"),
    _advised(
        _replaced("torch.set_default_tensor_type", "2.1", None, "torch.set_default_device", "2.0"),
        "use `torch.set_default_dtype` and `torch.set_default_device`",
    ),
    Change("torch.autograd.Variable", deprecated="1.0", is_quiet=True, advice="use the tensor itself"),
    Change("torch.autograd.gradcheck.zero_gradients", removed="1.9", advice="set each tensor's `grad` to None"),
    _advised(
        _replaced("torch.testing.assert_allclose", "1.12", None, "torch.testing.assert_close", "1.9"),
        "use `torch.testing.assert_close`, whose default tolerances are tighter",
    ),
    *(_renamed(f"torch.nn.init.{name}", "1.0", None, f"torch.nn.init.{name}_") for name in _INITIALIZERS.split()),
    _renamed("torch.nn.utils.clip_grad_norm", "1.0", None, "torch.nn.utils.clip_grad_norm_"),
    _renamed("torch.nn.NLLLoss2d", "1.0", None, "torch.nn.NLLLoss"),
    _replaced("torch.nn.Container", "1.0", None, "torch.nn.Module"),
    _renamed("torch.nn.functional.upsample", "1.0", None, "torch.nn.functional.interpolate"),
    *(
        _advised(
            replace(_replaced(name, "1.0", None, successor), is_quiet=is_layer), f"use `{successor}` with `{options}`"
        )
        for kind, options in (("nearest", 'mode="nearest"'), ("bilinear", 'mode="bilinear", align_corners=True'))
        for name, successor, is_layer in (
            (f"torch.nn.functional.upsample_{kind}", "torch.nn.functional.interpolate", False),
            (f"torch.nn.Upsampling{kind.title()}2d", "torch.nn.Upsample", True),
        )
    ),
    _advised(
        _replaced("torch.nn.utils.weight_norm", "2.1", None, "torch.nn.utils.parametrizations.weight_norm", "2.1"),
        "use `torch.nn.utils.parametrizations.weight_norm`, which names the parameters differently",
    ),
    _replaced("torch.nn.utils.stateless.functional_call", "2.0", None, "torch.func.functional_call", "2.0"),
    _replaced("torch.backends.cuda.sdp_kernel", "2.3", None, "torch.nn.attention.sdpa_kernel", "2.3"),
    _renamed("torch.cuda.memory_cached", "1.4", None, "torch.cuda.memory_reserved", "1.4"),
    _renamed("torch.cuda.max_memory_cached", "1.4", None, "torch.cuda.max_memory_reserved", "1.4"),
    *(
        _replaced(f"torch.distributed.{name}_multigpu", "1.13", "2.2", f"torch.distributed.{name}")
        for name in ("all_reduce", "all_gather", "broadcast", "reduce")
    ),
    _renamed("torch.library.impl_abstract", "2.4", None, "torch.library.register_fake", "2.4"),
    _advised(
        _replaced("torch.onnx.dynamo_export", "2.7", "2.9", "torch.onnx.export"),
        "use `torch.onnx.export(..., dynamo=True)`",
    ),
    *(
        _renamed(f"functorch.{name}", "2.0", None, f"torch.func.{name}", "2.0")
        for name in _TRANSFORMS_OF_FUNCTIONS.split()
    ),
    _replaced("functorch.make_functional", "2.0", None, "torch.func.functional_call", "2.0"),
    _replaced("torch.utils.ffi", None, "1.0", "torch.utils.cpp_extension"),
    Change("torch.legacy", removed="1.0", advice="port the model to `torch.nn`"),
    Change("torch.utils.serialization.load_lua", removed="1.0", advice="convert the file with an older release"),
    Change("torch._six", removed="2.0", advice="use the standard library"),
    Change("torch._six.string_classes", removed="2.0", advice="use `(str, bytes)`"),
    Change("torch._six.int_classes", removed="1.9", advice="use `int`"),
    Change("torch._six.PY3", removed="1.8", advice="drop the test, which is always true"),
    Change("torch._six.PY37", removed="1.11", advice="test `sys.version_info`"),
    _renamed("torch._six.container_abcs", None, "1.9", "collections.abc"),
    _renamed("torch._six.inf", None, "2.0", "math.inf"),
    _renamed("torch._six.nan", None, "2.0", "math.nan"),
    _replaced("torch._utils._accumulate", None, "2.3", "itertools.accumulate"),
    _renamed("torch._utils.is_compiling", "2.6", None, "torch.compiler.is_compiling", "2.3"),
    _replaced(
        "torch.utils._pytree._register_pytree_node", "2.2", None, "torch.utils._pytree.register_pytree_node", "2.2"
    ),
    _private("torch.utils.data._utils.collate.default_collate", "torch.utils.data.default_collate", "1.11"),
    _private("torch.utils.data._utils.collate.default_convert", "torch.utils.data.default_convert", "1.11"),
    _private("torch.utils.data._utils.worker.get_worker_info", "torch.utils.data.get_worker_info", "1.2"),
    _private("torch.optim.lr_scheduler._LRScheduler", "torch.optim.lr_scheduler.LRScheduler", "2.0"),
)

_TRANSFORMS = "torchvision.transforms"
_TORCHVISION = (
    _renamed(f"{_TRANSFORMS}.Scale", "0.8", "0.12", f"{_TRANSFORMS}.Resize"),
    _renamed(f"{_TRANSFORMS}.RandomSizedCrop", "0.8", "0.12", f"{_TRANSFORMS}.RandomResizedCrop"),
    _renamed(f"{_TRANSFORMS}.functional.scale", "0.8", "0.12", f"{_TRANSFORMS}.functional.resize"),
    *(
        replace(_replaced(f"{_TRANSFORMS}.{name}", "0.15", "0.17", f"{_TRANSFORMS}.functional"), is_module=True)
        for name in ("functional_tensor", "functional_pil")
    ),
    _advised(
        _replaced(f"{_TRANSFORMS}.v2.ToTensor", "0.15", None, f"{_TRANSFORMS}.v2.ToImage", "0.16"),
        "use `v2.ToImage()`, then `v2.ToDtype(torch.float32, scale=True)`",
    ),
    _replaced(f"{_TRANSFORMS}.v2.ToImageTensor", None, "0.16", f"{_TRANSFORMS}.v2.ToImage", "0.16"),
    _replaced(f"{_TRANSFORMS}.v2.ConvertDtype", None, "0.16", f"{_TRANSFORMS}.v2.ToDtype", "0.15"),
    _replaced("torchvision.datapoints", None, "0.16", "torchvision.tv_tensors", "0.16"),
    _replaced("torchvision.models.utils", None, "0.11", "torch.hub"),
    _renamed("torchvision.models.utils.load_state_dict_from_url", None, "0.11", "torch.hub.load_state_dict_from_url"),
    *(
        Change(f"torchvision.models.{family}.model_urls", removed="0.15", advice="use the `url` of the model's weights")
        for family in ("alexnet", "densenet", "inception", "resnet", "squeezenet", "vgg")
    ),
    Change("torchvision.ops._new_empty_tensor", removed="0.9", advice="use `Tensor.new_empty`"),
)

_HUGGING_FACE = (
    _advised(
        replace(
            _replaced("transformers.AdamW", "4.16", "4.50", "torch.optim.AdamW"), silenced_by="no_deprecation_warning"
        ),
        "use `torch.optim.AdamW`, with `eps=1e-6, weight_decay=0.0` to keep the defaults",
    ),
    _renamed("peft.prepare_model_for_int8_training", "0.4", "0.10", "peft.prepare_model_for_kbit_training", "0.4"),
)


def _by_name() -> dict[str, Change]:
    changes = {change.name: change for change in (*_TORCH, *_TORCHVISION, *_HUGGING_FACE)}
    for library, additions in _ADDED.items():
        for release, names in additions.items():
            for name in (f"{library}.{each}" for each in names.split()):
                changes[name] = replace(changes.get(name, Change(name)), added=release)
    return changes


CHANGED_NAMES = _by_name()

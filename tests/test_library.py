"""Holds what torchlint believes against the installed libraries."""

import dis
import inspect
import operator

import accelerate
import numpy as np
import pytest
import torch
import transformers
from spec_rows import lookup, named
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.nn import functional
from torch.testing._internal.distributed.fake_pg import FakeStore

from torchlint.library.core.specs import spec_of
from torchlint.library.facts.dtypes import DTYPES
from torchlint.library.nn.modules import module_method
from torchlint.library.packages.pretrained import is_model_class
from torchlint.library.tensor.tensors import tensor_method

TENSOR, NN = "torch.Tensor", "torch.nn"
POINTWISE, ELEMENTWISE = named(TENSOR, model="pointwise"), named(TENSOR, model="elementwise")
MODULE_ATTRIBUTES = set(spec_of("torch.nn.Module").attributes)


@pytest.mark.parametrize("name", sorted(DTYPES))
def test_dtype_names(name):
    assert getattr(torch, name) is getattr(torch, DTYPES[name])


@pytest.mark.parametrize("name", sorted((ELEMENTWISE | named(TENSOR, model="same values")) - {"pin_memory"}))
def test_result_stays_on_its_device_and_keeps_its_rank(name):
    arguments = {"transpose": (0, 1), "permute": (1, 0)}
    needs_one = (
        "clamp",
        "clip",
        "clamp_min",
        "clamp_max",
        "softmax",
        "log_softmax",
        "flip",
        "roll",
        "cumsum",
        "cumprod",
    )
    result = getattr(torch.ones(2, 2, device="meta"), name)(*arguments.get(name, (0,) * (name in needs_one)))
    assert (result.is_meta, result.ndim) == (True, 2)


def test_weighted_layers_take_a_device_and_plain_ones_do_not():
    def takes_device(name):
        return any("device" in inspect.signature(cls.__init__).parameters for cls in getattr(nn, name).__mro__[:-2])

    assert all(map(takes_device, named(NN, layer="weighted") | named(NN, layer="pair")))
    assert not any(map(takes_device, named(NN, layer="plain")))


def test_only_adagrad_has_state_before_its_first_step():
    eager = {
        name
        for name in named("torch.optim", model="optimizer")
        if getattr(torch.optim, name)(nn.Linear(2, 2).parameters()).state
    }
    assert eager == {"Adagrad"}


def test_model_classes():
    assert all(is_model_class(f"transformers.{name}") for name in ("AutoModel", "GPT2LMHeadModel", "LlamaForCausalLM"))
    others = ("AutoConfig", "AutoTokenizer", "TFAutoModel", "DataCollatorForSeq2Seq", "ModelCard")
    assert not any(is_model_class(f"transformers.{name}") for name in others)


def tiny_model():
    return transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=2, n_head=1, n_embd=8, vocab_size=16))


@pytest.fixture
def offloaded(tmp_path):
    model = tiny_model()
    placement = dict.fromkeys(("transformer.wte", "transformer.wpe", "transformer.ln_f", "lm_head"), "cpu")
    placement |= {"transformer.drop": "cpu", "transformer.h.0": "cpu", "transformer.h.1": "disk"}
    return accelerate.dispatch_model(model, placement, offload_dir=tmp_path).eval()


def test_offloaded_model_refuses_to_but_not_half(offloaded):
    for target in ("cpu", torch.float16):
        with pytest.raises(RuntimeError, match="can't move a model"):
            offloaded.to(target)
    with pytest.raises(NotImplementedError, match="Cannot copy out of meta"):
        nn.Sequential(offloaded).to("cpu")
    assert nn.Sequential(offloaded).to(torch.bfloat16)[0].half().dtype is torch.float16


@pytest.mark.filterwarnings("ignore:.*non-meta parameter")
@pytest.mark.parametrize("assign", [False, True])
def test_offloaded_layer_keeps_its_old_weights(offloaded, assign):
    ids = torch.tensor([[1, 2, 3]])
    before = offloaded(ids).logits
    new = {name: value + 1 for name, value in tiny_model().state_dict().items() if ".h.1." in name}
    offloaded.load_state_dict(new, strict=False, assign=assign)
    offloaded(ids)  # the hook puts the placeholders back after a pass
    assert torch.equal(offloaded(ids).logits, before)


@pytest.mark.parametrize(
    "convert", [lambda m: m.half(), lambda m: m.float(), lambda m: m.to(torch.half), lambda m: m.cuda()]
)
def test_quantized_model_refuses(convert):
    model = tiny_model()
    model.is_quantized, model.is_loaded_in_8bit, model.quantization_method = True, True, "bitsandbytes"
    with pytest.raises(ValueError, match=r"quantized|bitsandbytes"):
        convert(model)


def each(names):
    return pytest.mark.parametrize("name", sorted(names))


def call_method(tensor, name):
    """Calls a method of a 2 x 2 tensor, with whatever else it needs."""
    other, index = torch.ones_like(tensor).detach(), torch.zeros(2, 2, dtype=torch.int64)
    base = name.removesuffix("_")
    arguments = {
        **dict.fromkeys(POINTWISE | {"matmul", "mm"}, (other,)),
        **dict.fromkeys("clamp clip clamp_min clamp_max softmax log_softmax flip roll cumsum cumprod".split(), (0,)),
        **dict.fromkeys(("lerp", "addcmul"), (other, other)),
        **dict.fromkeys(("scatter", "scatter_add"), (0, index, other)),
        "masked_fill": (other.bool(), 0),
        "gather": (0, index),
        "index_select": (0, index[0]),
        "index_add": (0, index[0], other[: index.shape[1]]),
        "index_copy": (0, index[0], other[: index.shape[1]]),
        "scatter_reduce": (0, index, other, "sum"),
        "multinomial": (1,),
    }
    if name == "bucketize":
        return torch.bucketize(tensor, other[0])
    return getattr(tensor, name)(*arguments.get(base, ()))


@each(named(TENSOR, dtype="int64") - {"long"})
def test_gives_indices(name):
    result = call_method(torch.ones(2, 2, requires_grad=True), name)
    assert (result.dtype, result.requires_grad) == (torch.int64, False)


@each(ELEMENTWISE | POINTWISE | named(TENSOR, dtype="bool"))
def test_gives_booleans_or_not(name):
    assert (call_method(torch.ones(2, 2), name).dtype is torch.bool) == (tensor_method(name).dtype == "bool")


@each(named(TENSOR, dtype="input"))
def test_selecting_keeps_the_dtype(name):
    assert call_method(torch.ones(2, 2, dtype=torch.int16), name).dtype is torch.int16


@each(POINTWISE)
def test_pointwise_operation_takes_only_a_scalar_from_the_cpu(name):
    def apply(operand):
        tensor = torch.ones(2, device="cuda")
        arguments = {"masked_fill": (tensor > 0, operand), "lerp": (tensor, operand), "addcmul": (tensor, operand)}
        return getattr(tensor, name)(*arguments.get(name.removesuffix("_"), (operand,)))

    with FakeTensorMode():
        assert apply(torch.ones(())).is_cuda
        with pytest.raises(RuntimeError, match=r"(?i)device|0-dimensional"):
            apply(torch.ones(2))


@each(named(TENSOR, model="strict"))
def test_strict_operation_is_not_pointwise(name):
    operation = getattr(torch.ops.aten, name)
    assert not any(torch.Tag.pointwise in getattr(operation, each).tags for each in operation.overloads())


@each(named(TENSOR, saves_result=True))
def test_saved_result_must_not_change(name):
    result = call_method(torch.ones(2, 2, requires_grad=True), name)
    result += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


@each(named("torch", model="legacy type", device="cpu"))
def test_legacy_type(name):
    assert getattr(torch, name)([1]).dtype is getattr(torch, spec_of(f"torch.{name}").dtype)


@each(named(TENSOR, model="integer cast"))
def test_integer_cast(name):
    result = getattr(torch.ones(2, requires_grad=True), name)()
    assert (result.dtype, result.requires_grad) == (getattr(torch, tensor_method(name).dtype), False)


def test_no_array_or_container_has_what_shows_a_tensor():
    assert all(hasattr(torch.Tensor, name) for name in named(TENSOR, is_distinctive=True))
    kinds = (np.ndarray, np.float64, list, tuple, dict, set, str, int, float, nn.Module)
    assert {name for name in named(TENSOR, is_distinctive=True) if any(hasattr(kind, name) for kind in kinds)} == {
        "view"
    }  # told apart by its arguments


def call_numpy(name, *more):
    first = {"linspace": (0, 1), "loadtxt": (["1 2"],), "genfromtxt": (["1 2"],), "array": ([1],), "asarray": ([1],)}
    if name in ("random.uniform", "random.normal"):
        return operator.attrgetter(name)(np)(size=2)
    return operator.attrgetter(name)(np)(*first.get(name, (2,)), *more)


@each({*named("numpy", dtype="float64"), *(f"random.{each}" for each in named("numpy.random", dtype="float64"))})
def test_numpy_makes_doubles(name):
    assert call_numpy(name).dtype == np.float64


@each(name for name in named("numpy", model="array") if spec_of(f"numpy.{name}").parameters)
def test_numpy_takes_the_dtype_second(name):
    assert call_numpy(name, np.float32).dtype == np.float32


@each(named("numpy", dtype="input"))
def test_numpy_keeps_doubles(name):
    assert getattr(np, name)(np.ones((2, 2)), *([0] if name == "expand_dims" else [])).dtype == np.float64


@each(named(NN, layer="loss"))
@pytest.mark.filterwarnings("ignore:reduction")
def test_loss_layer_computes_its_function(name):
    scores = torch.tensor([[0.2, 0.7], [0.9, 0.4]])
    target = torch.tensor([1, 0]) if name in ("CrossEntropyLoss", "NLLLoss") else torch.eye(2)
    assert getattr(nn, name)()(scores, target) == getattr(functional, spec_of(f"{NN}.{name}").function)(scores, target)


def small_layer(name):
    sizes = (2, 2, 1) if name.startswith("Conv") else (2,) if "Norm" in name else (2, 2)
    return getattr(nn, name)(*sizes)


@each(named(NN, needs_own_dtype=True))
@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.int64, torch.uint8])
def test_layer_refuses_another_dtype(name, dtype):
    layer, batch = small_layer(name), torch.ones([2] * (2 + int(name[-2]) if name.startswith("Conv") else 3))
    layer(batch)
    with pytest.raises((RuntimeError, ValueError), match=r"type|not implemented for"):
        layer(batch.to(dtype))


@each(named(NN, has_weight=True))
def test_layer_has_a_trainable_weight(name):
    weight = small_layer(name).weight
    assert isinstance(weight, nn.Parameter) and weight.requires_grad


def public_attributes(module):
    added_by_transformers = {"smart_apply"}
    return {name for name in dir(module) if not name.startswith(("_", "register_"))} - added_by_transformers


@pytest.fixture
def process_group():
    torch.distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=1)
    yield
    torch.distributed.destroy_process_group()


def test_attributes_of_a_module():
    assert public_attributes(nn.Module()) == MODULE_ATTRIBUTES


def test_attributes_of_data_parallel():
    """Most are set only where there is a GPU, so they are read from the constructor's code."""
    stored = {each.argval for each in dis.get_instructions(nn.DataParallel.__init__) if each.opname == "STORE_ATTR"}
    assert (public_attributes(nn.DataParallel) | stored) - MODULE_ATTRIBUTES == set(
        spec_of("torch.nn.DataParallel").attributes
    )


def test_distributed_wrapper_has_no_attribute_that_is_not_listed(process_group):
    wrapper = nn.parallel.DistributedDataParallel(nn.Linear(2, 2))
    assert (
        public_attributes(wrapper)
        - MODULE_ATTRIBUTES
        - set(spec_of("torch.nn.parallel.DistributedDataParallel").attributes)
        == set()
    )


@each(named("torch.optim.lr_scheduler", model="scheduler"))
def test_only_the_plateau_scheduler_needs_an_argument(name):
    _, *parameters = inspect.signature(getattr(torch.optim.lr_scheduler, name).step).parameters.values()
    first = [(each.name, each.default is each.empty) for each in parameters[:1]]
    assert first in ([[("metrics", True)]] if name == "ReduceLROnPlateau" else [[("epoch", False)], []])


@each(named("torch.cuda", needs_gpu=True))
@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_raises_without_a_gpu(name):
    arguments = {"set_device": (0,), "set_rng_state": (torch.get_rng_state(),)}
    with pytest.raises((AssertionError, AttributeError, RuntimeError), match=r"(?i)cuda|nvidia"):
        getattr(torch.cuda, name)(*arguments.get(name, ()))


@each(named(NN, depends_on_mode=True))
def test_layer_depends_on_the_mode(name):
    layer = getattr(nn, name)(*(4,) * ("Norm" in name))
    batch = torch.rand([8, 4, *[4] * (int(name[-2]) if name.endswith("d") else 1)]) + 1
    assert not torch.equal(layer.train()(batch), layer.eval()(batch))


@each(named(NN, layer="plain"))
def test_layer_computes_its_function(name):
    spec, scores = spec_of(f"{NN}.{name}"), torch.tensor([[-1.0, 2.0]])
    if spec.function:
        options = {"dim": 1} if "softmax" in spec.function else {}
        assert torch.equal(getattr(nn, name)(**options)(scores), getattr(functional, spec.function)(scores, **options))
    assert not spec.has_weight and not spec.needs_own_dtype


@each(named("torch.nn.Module", returns="input"))
def test_method_returns_its_module(name):
    module = nn.Linear(2, 2)
    assert getattr(module, name)() is module and module_method(name).returns == "input"


@each(named("torch", model="ranked factory"))
def test_factory_gives_its_rank(name):
    arguments = (0, 1, 3) if name.endswith("space") else (3,)
    assert lookup(f"torch.{name}")(*arguments).ndim == spec_of(f"torch.{name}").rank

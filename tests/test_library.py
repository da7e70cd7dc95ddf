"""Holds what torchlint believes against the installed libraries."""

import dis
import inspect
import operator

import accelerate
import numpy as np
import peft
import pytest
import torch
import transformers
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.nn import functional
from torch.testing._internal.distributed.fake_pg import FakeStore

from torchlint.library.core.specs import usual_spelling
from torchlint.library.facts.dtypes import DTYPES
from torchlint.library.packages.pretrained import is_model_class

# Names that only other releases have.
ELSEWHERE = {"transformers.AdamW", "peft.prepare_model_for_int8_training"}
ONE_TENSOR = tables.KEEPS_SHAPE | tables.ADDS_DIMENSION | tables.RESHAPES | tables.REDUCES | tables.SPLITS
PACKAGES = {"torch": torch, "transformers": transformers, "accelerate": accelerate, "peft": peft}


def lookup(name):
    package, *parts = name.split(".")
    value = PACKAGES[package]
    for part in parts:
        value = getattr(value, part, None)
    return value


def test_modelled_functions_exist():
    methods = {f"torch.{name}" for name in ONE_TENSOR | tables.POINTWISE if hasattr(torch.Tensor, name)}
    modelled = {name for name in MODELS if name.partition(".")[0] in PACKAGES}
    assert {name for name in modelled - methods - ELSEWHERE if lookup(name) is None} == set()


def test_methods_exist():
    assert {
        name for name in ONE_TENSOR | tables.POINTWISE | tables.NEW_METHODS if not hasattr(torch.Tensor, name)
    } == set()


@pytest.mark.parametrize("name", sorted(DTYPES))
def test_dtype_names(name):
    assert getattr(torch, name) is getattr(torch, DTYPES[name])


def test_classes_are_recognized_under_their_defining_module():
    for name in (name for name in MODELS if name.partition(".")[0] in PACKAGES and inspect.isclass(lookup(name))):
        cls = lookup(name)
        defined_as = f"{cls.__module__}.{cls.__name__}"
        assert usual_spelling(defined_as) in MODELS, name


@pytest.mark.parametrize("name", sorted((tables.KEEPS_SHAPE | tables.SAME_VALUES) - {"pin_memory"}))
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

    assert all(map(takes_device, tables.WEIGHTED_LAYERS | tables.PAIR_RETURNING_LAYERS))
    assert not any(map(takes_device, tables.PLAIN_LAYERS))


def test_only_adagrad_has_state_before_its_first_step():
    eager = {name for name in tables.OPTIMIZERS if getattr(torch.optim, name)(nn.Linear(2, 2).parameters()).state}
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
        **dict.fromkeys(tables.POINTWISE | {"matmul", "mm"}, (other,)),
        **dict.fromkeys("clamp clip clamp_min clamp_max softmax log_softmax flip roll cumsum cumprod".split(), (0,)),
        **dict.fromkeys(("lerp", "addcmul"), (other, other)),
        **dict.fromkeys(("scatter", "scatter_add"), (0, index, other)),
        "masked_fill": (other.bool(), 0),
        "gather": (0, index),
        "index_select": (0, index[0]),
        "multinomial": (1,),
    }
    if name == "bucketize":
        return torch.bucketize(tensor, other[0])
    return getattr(tensor, name)(*arguments.get(base, ()))


@each(tables.GIVES_INDICES)
def test_gives_indices(name):
    result = call_method(torch.ones(2, 2, requires_grad=True), name)
    assert (result.dtype, result.requires_grad) == (torch.int64, False)


@each(tables.KEEPS_SHAPE | tables.POINTWISE | tables.GIVES_BOOLEANS)
def test_gives_booleans_or_not(name):
    assert (call_method(torch.ones(2, 2), name).dtype is torch.bool) == (name in tables.GIVES_BOOLEANS)


@each(tables.SELECTS)
def test_selecting_keeps_the_dtype(name):
    assert call_method(torch.ones(2, 2, dtype=torch.int16), name).dtype is torch.int16


@each(tables.POINTWISE)
def test_pointwise_operation_takes_only_a_scalar_from_the_cpu(name):
    def apply(operand):
        tensor = torch.ones(2, device="cuda")
        arguments = {"masked_fill": (tensor > 0, operand), "lerp": (tensor, operand), "addcmul": (tensor, operand)}
        return getattr(tensor, name)(*arguments.get(name.removesuffix("_"), (operand,)))

    with FakeTensorMode():
        assert apply(torch.ones(())).is_cuda
        with pytest.raises(RuntimeError, match=r"(?i)device|0-dimensional"):
            apply(torch.ones(2))


@each(tables.STRICT)
def test_strict_operation_is_not_pointwise(name):
    operation = getattr(torch.ops.aten, name)
    assert not any(torch.Tag.pointwise in getattr(operation, each).tags for each in operation.overloads())


@each(tables.SAVES_ITS_RESULT)
def test_saved_result_must_not_change(name):
    result = call_method(torch.ones(2, 2, requires_grad=True), name)
    result += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


@each(tables.LEGACY_TYPES)
def test_legacy_type(name):
    assert getattr(torch, name)([1]).dtype is getattr(torch, tables.LEGACY_TYPES[name])


@each(tables.INTEGER_CASTS)
def test_integer_cast(name):
    result = getattr(torch.ones(2, requires_grad=True), name)()
    assert (result.dtype, result.requires_grad) == (getattr(torch, tables.INTEGER_CASTS[name]), False)


def test_methods_that_are_functions_too():
    assert {name for name in tables.ALSO_FUNCTIONS if not callable(getattr(torch, name, None))} == set()


def test_no_array_or_container_has_what_shows_a_tensor():
    assert all(hasattr(torch.Tensor, name) for name in tables.ONLY_A_TENSOR_HAS)
    kinds = (np.ndarray, np.float64, list, tuple, dict, set, str, int, float, nn.Module)
    assert {name for name in tables.ONLY_A_TENSOR_HAS if any(hasattr(kind, name) for kind in kinds)} == {
        "view"
    }  # told apart by its arguments


def call_numpy(name, *more):
    first = {"linspace": (0, 1), "loadtxt": (["1 2"],), "genfromtxt": (["1 2"],), "array": ([1],), "asarray": ([1],)}
    if name in ("random.uniform", "random.normal"):
        return operator.attrgetter(name)(np)(size=2)
    return operator.attrgetter(name)(np)(*first.get(name, (2,)), *more)


@each(tables.NUMPY_MAKES_DOUBLES)
def test_numpy_makes_doubles(name):
    assert call_numpy(name).dtype == np.float64


@each(tables.NUMPY_TAKES_DTYPE_SECOND)
def test_numpy_takes_the_dtype_second(name):
    assert call_numpy(name, np.float32).dtype == np.float32


@each(tables.NUMPY_KEEPS_DOUBLES)
def test_numpy_keeps_doubles(name):
    assert getattr(np, name)(np.ones((2, 2)), *([0] if name == "expand_dims" else [])).dtype == np.float64


@each(tables.LOSS_LAYERS)
@pytest.mark.filterwarnings("ignore:reduction")
def test_loss_layer_computes_its_function(name):
    scores = torch.tensor([[0.2, 0.7], [0.9, 0.4]])
    target = torch.tensor([1, 0]) if name in ("CrossEntropyLoss", "NLLLoss") else torch.eye(2)
    assert getattr(nn, name)()(scores, target) == getattr(functional, tables.LOSS_LAYERS[name])(scores, target)


def small_layer(name):
    sizes = (2, 2, 1) if name.startswith("Conv") else (2,) if "Norm" in name else (2, 2)
    return getattr(nn, name)(*sizes)


@each(tables.NEED_THEIR_OWN_DTYPE)
@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.int64, torch.uint8])
def test_layer_refuses_another_dtype(name, dtype):
    layer, batch = small_layer(name), torch.ones([2] * (2 + int(name[-2]) if name.startswith("Conv") else 3))
    layer(batch)
    with pytest.raises((RuntimeError, ValueError), match=r"type|not implemented for"):
        layer(batch.to(dtype))


@each(tables.HAVE_A_WEIGHT)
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
    assert public_attributes(nn.Module()) == tables.MODULE_ATTRIBUTES


def test_attributes_of_data_parallel():
    """Most are set only where there is a GPU, so they are read from the constructor's code."""
    stored = {each.argval for each in dis.get_instructions(nn.DataParallel.__init__) if each.opname == "STORE_ATTR"}
    assert (public_attributes(nn.DataParallel) | stored) - tables.MODULE_ATTRIBUTES == tables.DATA_PARALLEL_ATTRIBUTES


def test_distributed_wrapper_has_no_attribute_that_is_not_listed(process_group):
    wrapper = nn.parallel.DistributedDataParallel(nn.Linear(2, 2))
    assert public_attributes(wrapper) - tables.MODULE_ATTRIBUTES - tables.DISTRIBUTED_ATTRIBUTES == set()


@each(tables.SCHEDULERS)
def test_only_the_plateau_scheduler_needs_an_argument(name):
    _, *parameters = inspect.signature(getattr(torch.optim.lr_scheduler, name).step).parameters.values()
    first = [(each.name, each.default is each.empty) for each in parameters[:1]]
    assert first in ([[("metrics", True)]] if name == "ReduceLROnPlateau" else [[("epoch", False)], []])


@each(tables.NEED_A_GPU)
@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_raises_without_a_gpu(name):
    arguments = {"set_device": (0,), "set_rng_state": (torch.get_rng_state(),)}
    with pytest.raises((AssertionError, AttributeError, RuntimeError), match=r"(?i)cuda|nvidia"):
        getattr(torch.cuda, name)(*arguments.get(name, ()))


@each(tables.COLLECTIVES)
def test_collective_takes_its_group_and_its_tensor_where_they_are_looked_for(name):
    parameters = list(inspect.signature(getattr(torch.distributed, name)).parameters)
    assert parameters.index("group") == collectives._GROUP_ARGUMENT.get(name, 2)
    if name in collectives._TENSOR_ARGUMENT:
        assert parameters[collectives._TENSOR_ARGUMENT[name]] in ("tensor", "input_tensor")

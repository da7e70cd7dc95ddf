"""Holds what torchlint believes against the installed libraries."""

import inspect

import accelerate
import peft
import pytest
import torch
import transformers
from torch import nn

from torchlint.library import tables
from torchlint.library.devices import DTYPES
from torchlint.library.names import usual_spelling
from torchlint.library.pretrained import is_model_class
from torchlint.library.pytorch import MODELS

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

"""Holds the tables of trainers, architectures and heads against the installed transformers."""

import inspect
import re

import pytest
import torch
import transformers
from packaging.version import Version

from torchlint.library.core.keywords import keywords_of, known_functions
from torchlint.library.core.specs import FOLDER, all_packages, spec_of
from torchlint.library.packages.hub import attention_layers, may_have_layer

ROWS = [line.split() for line in (FOLDER / "huggingface/checkpoints.txt").read_text().splitlines() if line[0] != "#"]
TRAINERS = [name for name in known_functions() if name.startswith("transformers.")]


@pytest.mark.parametrize("name", TRAINERS)
def test_keywords_of_a_trainer(name):
    release = Version(transformers.__version__)
    lifetimes = keywords_of(name).items()
    listed = {each for each, (new, gone) in lifetimes if Version(new or "0") <= release < Version(gone or "99")}
    assert listed == set(inspect.signature(getattr(transformers, name.partition(".")[2])).parameters)


def test_advice_agrees_with_the_generated_releases():
    changes = [change for package in all_packages() for change in package.changed_arguments if change.removed]
    functions = [name for name in known_functions() if not name.startswith("torch")]
    pairs = [(name, change) for name in functions for change in changes if re.fullmatch(change.name, name)]
    assert len(pairs) > 20
    assert [pair for pair in pairs if keywords_of(pair[0])[pair[1].keyword].removed != pair[1].removed] == []


@pytest.mark.parametrize("architecture", sorted({row[1] for row in ROWS}))
def test_layers_of_an_architecture(architecture):
    config = getattr(transformers, f"{architecture}Config")()
    if architecture != "GPTNeo":  # its list of attention types has one entry for each layer
        config.num_hidden_layers = 1
    with torch.device("meta"):
        model = getattr(transformers, f"{architecture}Model")(config)
    names = [name for name, module in model.named_modules() if list(module.parameters(recurse=False))]
    assert [name for name in names if not may_have_layer(architecture, name)] == []
    assert {name.rpartition(".")[2] for name in names} & set(attention_layers(architecture))


@pytest.mark.parametrize("architecture", ["Llama", "Bart", "Marian"])
def test_a_causal_head_shifts_its_labels(architecture):
    sizes = {"vocab_size": 8, "hidden_size": 32, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    layers = {"num_hidden_layers": 1, "decoder_layers": 1, "intermediate_size": 4, "decoder_ffn_dim": 4, "head_dim": 2}
    config = getattr(transformers, f"{architecture}Config")(**sizes, **layers)
    ids = torch.tensor([[3, 4, 5, 6]])
    output = getattr(transformers, f"{architecture}ForCausalLM")(config).eval()(ids, labels=ids, use_cache=False)
    shifted = torch.nn.functional.cross_entropy(output.logits[0, :-1], ids[0, 1:])
    assert torch.allclose(output.loss, shifted) == (spec_of(f"transformers.{architecture}ForCausalLM").head == "causal")

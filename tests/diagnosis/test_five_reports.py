"""Small projects in the shape of five public bug reports, with tracebacks written for them."""

import pytest
from pasting import FORMS, written
from samples import notebook

import torchlint

LIBRARY = "/env/lib/python3.10/site-packages/"
MODULE_CALL = (LIBRARY + "torch/nn/modules/module.py", 1501, "_call_impl", "return forward_call(*args, **kwargs)")
MIXED = "RuntimeError: Expected all tensors to be on the same device, but found at least two devices, cuda:0 and cpu!"


@pytest.fixture
def files(project):
    """Writes a file, and returns a maker of its frames: by function, and by a piece of the line."""

    def write(name, code):
        project(name, code)

        def frame(function, piece):
            row, line = next((row, line) for row, line in enumerate(code.splitlines(), 1) if piece in line)
            return f"/srv/job/{name}", row, function, line.strip()

        return frame

    return write


def assert_in_every_form(causes, text, expected):
    assert {form: causes(paste(text)) for form, paste in FORMS.items()} == dict.fromkeys(FORMS, expected)


POLICY = """\
import torch
from transformers import LlamaForCausalLM

class Agent(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self.llama = self._load()

    def _load(self):
        model = LlamaForCausalLM.from_pretrained("llama", device_map="auto")
        model.half().to(self.device)
        return model
"""


def test_model_moved_after_it_was_offloaded(files, causes):
    files("home/policy.py", POLICY)  # the same name and the same code, and no part in the failure
    policy = files("kitchen/policy.py", POLICY)
    script = files("kitchen/ppo.py", "from policy import Agent\nagent = Agent()\n")
    message = "You can't move a model that has some modules offloaded to cpu or disk."
    text = written(
        f"RuntimeError: {message}",
        script("<module>", "Agent()"),
        policy("__init__", "self._load()"),
        policy("_load", ".half()"),
        (LIBRARY + "accelerate/big_modeling.py", 415, "wrapper", f'raise RuntimeError("{message}")'),
    )
    assert_in_every_form(causes, text, [("shown", "move-after-device-map", "policy.py", 12)])
    assert causes.found[0]["filename"].endswith("kitchen/policy.py")


BUILDER = """\
import torch
from transformers import AutoModelForCausalLM

def load(base, extra, device_map="auto"):
    options = {"device_map": device_map}
    model = AutoModelForCausalLM.from_pretrained(base, low_cpu_mem_usage=True, **options)
    model.load_state_dict(torch.load(extra, map_location="cpu"), strict=False)
    return model
"""


def test_weight_that_the_checkpoint_lacks(files, causes):
    builder = files("app/builder.py", BUILDER)
    worker = files("app/worker.py", "from builder import load\nmodel = load('base', 'extra.bin')\n")
    text = written(
        "ValueError: weight is on the meta device, we need a `value` to put in on 0.",
        ("/env/lib/python3.10/runpy.py", 196, "_run_module_as_main", "return _run_code(code, main_globals, None,"),
        worker("<module>", "load("),
        builder("load", ".from_pretrained"),
        (LIBRARY + "transformers/modeling_utils.py", 2937, "from_pretrained", "dispatch_model(model, **kwargs)"),
        (LIBRARY + "accelerate/utils/modeling.py", 268, "set_module_tensor_to_device", "raise ValueError(message)"),
    )
    # The next line has a real bug, which is not this one.
    assert "load-into-meta" in [finding.name for finding in torchlint.check(".")]
    assert_in_every_form(causes, text, [("outside the source", "weight-not-loaded", "builder.py", 6)])
    assert "--checkpoint" in causes.found[0]["help"]


WRAPPER = """\
from transformers import AutoModelForCausalLM, BitsAndBytesConfig, Trainer

class Wrapper:
    def __init__(self, name, device=None, tuning=None):
        self.load(name, device, tuning)
        self.tune()

    def load(self, name, device_map, tuning):
        quantization = BitsAndBytesConfig(**tuning["bnb"]) if tuning else None
        self.model = AutoModelForCausalLM.from_pretrained(
            name,
            device_map=device_map,
            **({"quantization_config": quantization} if quantization else {}),
        )
        self.judge = AutoModelForCausalLM.from_pretrained(name, device_map="auto", load_in_4bit=True)
        self.small = AutoModelForCausalLM.from_pretrained(name, device_map=device_map)

    def tune(self):
        trainer = Trainer(self.model)
        trainer.train()
"""
NO_INDEX = (
    "TypeError: device() received an invalid combination of arguments - got (NoneType), but expected one of:\n"
    " * (torch.device device)\n * (str type, int index)"
)
PREPARE = (LIBRARY + "accelerate/accelerator.py", 1397, "prepare_model", "if torch.device(index) != self.device:")


def test_unchecked_parameter_in_a_quantized_models_map(files, causes):
    wrapper = files("app/wrapper.py", WRAPPER)
    script = files("app/chat.py", "import json\nfrom wrapper import Wrapper\nWrapper(**json.load(open('a.json')))\n")
    frames = script("<module>", "Wrapper(**"), wrapper("__init__", "self.tune()"), wrapper("tune", ".train()")
    assert "quantized-map-without-index" not in [finding.name for finding in torchlint.check(".")]
    expected = [("suspected", "quantized-map-without-index", "wrapper.py", 12)]
    assert_in_every_form(causes, written(NO_INDEX, *frames, PREPARE), expected)
    (found,) = causes.found
    assert [step["location"]["row"] for step in found["trace"]] == [8, 13, 20]
    edit = found["fix"]["edits"][-1]["content"]
    assert edit == '{"": torch.cuda.current_device()} if device_map == "cuda" else device_map'


def test_literal_in_a_quantized_models_map_is_shown(files, causes):
    script = files(
        "app/tune.py",
        "from transformers import AutoModel, Trainer\n"
        "model = AutoModel.from_pretrained('m', device_map='cuda', load_in_4bit=True)\n"
        "trainer = Trainer(model)\ntrainer.train()\n",
    )
    (found,) = causes(written(NO_INDEX, script("<module>", ".train()"), PREPARE))
    assert found[:2] == ("shown", "quantized-map-without-index")


RESUME = """\
checkpoint = torch.load("both.pth", map_location="cpu")
model = torch.nn.Linear(2, 2)
optimizer = torch.optim.AdamW(model.parameters())
optimizer.load_state_dict(checkpoint["optimizer"])
model.to(device)"""
LOOP = "def train(model, optimizer):\n    for batch in range(9):\n        optimizer.step()\n"
IN_JUPYTER = f"""\
---------------------------------------------------------------------------
RuntimeError                              Traceback (most recent call last)
Cell In[17], line 2
      1 from loop import train
----> 2 train(model, optimizer)

File ~/book/ch05/loop.py:3, in train(model, optimizer)
      2     for batch in range(9):
----> 3         optimizer.step()

File {LIBRARY}torch/optim/adamw.py:188, in AdamW.step(self, closure)
    187     Raises:
    188         ValueError: if the closure is missing
--> 189     adamw(

{MIXED}
"""


def test_optimizer_state_restored_before_the_move_in_a_notebook(project, files, causes):
    loop = files("ch05/loop.py", LOOP)
    setup = "import torch\ndevice = 'cuda' if torch.cuda.is_available() else 'cpu'"
    project(
        "ch05/exercises.ipynb", notebook("md:# 5", setup, RESUME, "from loop import train\ntrain(model, optimizer)")
    )
    decoy = project("ch05/another.ipynb", notebook("x = 1\ntrain(model, optimizer)"))
    expected = [("shown", "optimizer-state-left-behind", "exercises.ipynb", 5)]
    assert causes(IN_JUPYTER) == causes(" ".join(IN_JUPYTER.split())) == expected
    assert causes.found[0]["cell"] == 3
    decoy.unlink()  # with no lines around it, the call alone fits both
    cell = ("<ipython-input-17-0c9d>", 2, "<module>", "train(model, optimizer)")
    step = (LIBRARY + "torch/optim/adamw.py", 188, "step", "adamw(")
    text = written(MIXED, cell, loop("train", ".step()"), step)
    forms = {name: paste for name, paste in FORMS.items() if name not in ("IPython", "IPython on one line", "pytest")}
    assert {form: causes(paste(text)) for form, paste in forms.items()} == dict.fromkeys(forms, expected)


TRAINER = """\
import deepspeed

def train(args, gpu_id, loader, model):
    for batch in loader:
        if gpu_id is not None:
            batch = batch.cuda(gpu_id)
        model(batch).backward()

def work(args, loader, model):
    engine = deepspeed.initialize(args=args, model=model)[0]
    train(args, args.local_rank, loader, engine)
"""
PRETRAIN = """\
import argparse
from options import add_options
from trainer import work
from data import loader, model

parser = argparse.ArgumentParser()
add_options(parser)
work(parser.parse_args(), loader, model)
"""


@pytest.mark.parametrize(
    ("option", "expected"),
    [("--local_rank", ("local-rank-unset", "options.py", 2)), ("--gpu", ("mixed-devices", "trainer.py", 5))],
)
def test_local_rank_that_skips_the_move(files, causes, option, expected):
    files("app/options.py", f"def add_options(parser):\n    parser.add_argument('{option}', type=int)\n")
    files("other/options.py", "def add_options(parser):\n    parser.add_argument('--local_rank', type=int)\n")
    trainer, script = files("app/trainer.py", TRAINER), files("app/pretrain.py", PRETRAIN)
    frames = script("<module>", "work("), trainer("work", "args.local_rank"), trainer("train", "model(batch)")
    assert_in_every_form(causes, written(MIXED, *frames, MODULE_CALL), [("suspected", *expected)])

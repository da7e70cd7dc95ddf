"""Holds the table against the libraries: an error is really raised, or else its text is found in their files."""

import argparse
import io
import mmap
import traceback
import warnings
from pathlib import Path
from unittest import mock

import einops
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.optim.lr_scheduler import ReduceLROnPlateau
from torch.utils.data import DataLoader

from torchlint.diagnosis.hints import HINTS
from torchlint.diagnosis.known_errors import KNOWN_ERRORS, recognize
from torchlint.diagnosis.pasted import Traceback, read_tracebacks
from torchlint.diagnosis.suspects import LEADS, SUSPECTS
from torchlint.rules.registry import all_rules

PACKAGES = Path(torch.__file__).parents[1]


def leaf():
    return torch.ones(2, requires_grad=True)


def reloaded(value, device="cpu", keep=None):
    file = io.BytesIO()
    with mock.patch("torch.serialization.location_tag", return_value=device):
        torch.save(value, file)
    return torch.load(io.BytesIO(file.getvalue()[:keep]))


def scaled(dtype, steps):
    model, scaler = nn.Linear(1, 1, dtype=dtype), torch.amp.GradScaler("cpu")
    optimizer = torch.optim.SGD(model.parameters())
    scaler.scale(model(torch.ones(1, dtype=dtype)).sum()).backward()
    for _ in range(steps):
        scaler.step(optimizer)


def backward(times, change):
    result = leaf().exp()
    loss = result.sum()
    change(result)
    for _ in range(times):
        loss.backward()


def placed_without_a_value():
    from accelerate.utils import set_module_tensor_to_device

    set_module_tensor_to_device(nn.Linear(1, 1, device="meta"), "weight", "cpu")


def adapted_at_no_layer():
    from peft import LoraConfig, get_peft_model

    get_peft_model(nn.Sequential(nn.Linear(1, 1)), LoraConfig(target_modules=["q_proj"]))


class Uninitialized(nn.Module):
    def __init__(self):
        self.layer = nn.ReLU()


RAISED = [
    ("meta-weight", placed_without_a_value),
    ("meta-tensor-copied", lambda: nn.Linear(1, 1, device="meta").to("cpu")),
    ("meta-tensor-used", lambda: torch.ones(2, device="meta") + torch.ones(2)),
    ("meta-tensor-used", lambda: torch.ones(1, device="meta").item()),
    ("device-is-none", lambda: torch.device(None)),
    ("device-is-none", lambda: torch.cuda.set_device(None)),
    ("device-is-none", lambda: torch.device(f"cuda:{None}")),
    ("invalid-device", lambda: torch.device("gpu")),
    ("invalid-device", lambda: torch.device("cuda:0,1")),
    ("invalid-device", lambda: torch.device("cuda", -1)),
    ("gpu-tensor-to-numpy", lambda: torch.ones(1, device="meta").numpy()),
    ("lengths-on-gpu", lambda: nn.utils.rnn.pack_padded_sequence(torch.ones(1, 1), torch.ones(1, device="meta"))),
    ("checkpoint-from-another-device", lambda: reloaded(leaf(), "cuda:99")),
    ("weights-only", lambda: reloaded(argparse.Namespace())),
    ("damaged-checkpoint", lambda: reloaded(leaf(), keep=300)),
    ("wrapper-prefix", lambda: nn.ReLU().load_state_dict({"module.weight": leaf()})),
    ("size-mismatch", lambda: nn.Linear(1, 1).load_state_dict(nn.Linear(2, 2).state_dict())),
    ("missing-keys", lambda: nn.Linear(1, 1).load_state_dict({})),
    ("state-dict-used-as-model", lambda: nn.ReLU().state_dict().eval()),
    ("state-dict-used-as-model", lambda: nn.ReLU().load_state_dict({}).eval()),
    ("state-dict-used-as-model", lambda: nn.ReLU().load_state_dict("a.pt")),
    ("rng-state-on-gpu", lambda: torch.set_rng_state(torch.get_rng_state().to("meta"))),
    ("non-leaf-optimized", lambda: torch.optim.SGD([leaf() * 2])),
    ("no-parameters", lambda: torch.optim.SGD([])),
    ("half-gradients-scaled", lambda: scaled(torch.float16, steps=1)),
    ("scaler-out-of-order", lambda: scaled(torch.float32, steps=2)),
    ("loss-without-graph", lambda: torch.ones(1).backward()),
    ("graph-used-twice", lambda: backward(2, id)),
    ("leaf-changed-in-place", lambda: leaf().add_(1)),
    ("saved-tensor-changed", lambda: backward(1, torch.relu_)),
    ("grad-tensor-to-numpy", lambda: leaf().numpy()),
    ("target-dtype", lambda: functional.cross_entropy(torch.ones(2, 3), torch.ones(2))),
    ("target-dtype", lambda: functional.binary_cross_entropy(torch.ones(2), torch.ones(2).long())),
    ("result-does-not-fit", lambda: torch.ones(2).long().div_(2)),
    ("gradient-of-integers", lambda: nn.Parameter(torch.ones(2).long())),
    ("gradient-of-integers", lambda: torch.ones(2).long().requires_grad_()),
    ("mask-dtype", lambda: torch.ones(2).masked_fill(torch.ones(2).long(), 0)),
    ("mask-dtype", lambda: torch.where(torch.ones(2), 0, 1)),
    ("mask-dtype", lambda: torch.ones(2).masked_select(torch.ones(2))),
    ("index-dtype", lambda: torch.ones(2)[torch.ones(2)]),
    ("index-dtype", lambda: torch.ones(2).gather(0, torch.ones(2))),
    ("index-dtype", lambda: torch.ones(2).index_select(0, torch.ones(2))),
    ("unsupported-dtype", lambda: torch.ones(2).long().mean()),
    ("unsupported-dtype", lambda: torch.ones(2).long().softmax(0)),
    ("unsupported-dtype", lambda: 1 - torch.ones(2).bool()),
    ("invalid-probabilities", lambda: torch.multinomial(-torch.ones(2), 1)),
    ("invalid-probabilities", lambda: functional.binary_cross_entropy(-torch.ones(2), torch.ones(2))),
    ("attribute-of-identity", lambda: nn.Identity().weight),
    ("matrix-sizes", lambda: nn.Linear(3, 1)(torch.ones(2, 4))),
    ("matrix-sizes", lambda: torch.ones(1, 2, 3).bmm(torch.ones(1, 2, 3))),
    ("matrix-sizes", lambda: torch.ones(2, 3) @ torch.ones(2)),
    ("channel-count", lambda: nn.Conv2d(3, 1, 1)(torch.ones(1, 4, 2, 2))),
    ("channel-count", lambda: nn.BatchNorm1d(3)(torch.ones(2, 4))),
    ("feature-count", lambda: nn.LayerNorm(3)(torch.ones(2, 4))),
    ("feature-count", lambda: nn.GRU(3, 1)(torch.ones(1, 2, 4))),
    ("feature-count", lambda: nn.GRU(4, 1)(torch.ones(1, 2, 4), torch.ones(1, 1, 1))),
    ("feature-count", lambda: nn.TransformerEncoderLayer(2, 1)(torch.ones(1, 2, 4))),
    ("axis-count", lambda: nn.Conv2d(3, 1, 1)(torch.ones(3, 2))),
    ("axis-count", lambda: nn.BatchNorm2d(3)(torch.ones(3, 2, 2))),
    ("axis-count", lambda: torch.ones(2, 3).permute(2, 0, 1)),
    ("axis-count", lambda: torch.cat([torch.ones(2, 3), torch.ones(3)])),
    ("input-too-small", lambda: nn.Conv2d(1, 1, 3)(torch.ones(1, 1, 2, 2))),
    ("input-too-small", lambda: nn.MaxPool2d(2)(torch.ones(1, 1, 1, 1))),
    ("one-value-for-each-channel", lambda: nn.BatchNorm1d(3)(torch.ones(1, 3))),
    ("element-count", lambda: torch.ones(6).view(4, -1)),
    ("element-count", lambda: torch.ones(6).split([2, 2])),
    ("element-count", lambda: einops.rearrange(torch.ones(6), "(a b) -> a b", a=4)),
    ("view-of-strided-tensor", lambda: torch.ones(2, 3).t().view(-1)),
    ("indivisible-width", lambda: nn.MultiheadAttention(10, 3)),
    ("indivisible-width", lambda: nn.GroupNorm(3, 10)),
    ("no-broadcast", lambda: torch.ones(2) + torch.ones(3)),
    ("no-broadcast", lambda: torch.ones(2).expand(3)),
    ("no-broadcast", lambda: torch.ones(2)[torch.ones(3).bool()]),
    ("no-broadcast", lambda: torch.einsum("i,i", torch.ones(2), torch.ones(3))),
    ("unequal-parts", lambda: torch.cat([torch.ones(1, 2), torch.ones(1, 3)])),
    ("unequal-parts", lambda: list(DataLoader([torch.ones(2), torch.ones(3)], batch_size=2))),
    ("target-shape", lambda: functional.cross_entropy(torch.ones(2, 3), torch.zeros(4).long())),
    ("target-shape", lambda: functional.cross_entropy(torch.ones(2, 3), torch.zeros(2, 1).long())),
    ("target-shape", lambda: functional.cross_entropy(torch.ones(2, 3, 4), torch.zeros(2, 3).long())),
    ("target-shape", lambda: functional.binary_cross_entropy_with_logits(torch.ones(2, 1), torch.ones(2))),
    ("target-shape", lambda: functional.cross_entropy(torch.ones(3), torch.zeros(2).long())),
    ("label-out-of-range", lambda: functional.cross_entropy(torch.ones(1, 3), torch.tensor([3]))),
    ("label-out-of-range", lambda: functional.one_hot(torch.tensor([3]), 3)),
    ("embedding-out-of-range", lambda: nn.Embedding(3, 1)(torch.tensor([3]))),
    ("index-out-of-bounds", lambda: torch.ones(2)[2]),
    ("index-out-of-bounds", lambda: torch.ones(2).size(1)),
    ("no-process-group", lambda: torch.distributed.get_rank()),
    ("no-loss", lambda: None.backward()),
    ("lora-targets", adapted_at_no_layer),
    ("mixed-dtypes", lambda: nn.Linear(1, 1)(torch.ones(1, 1).double())),
    ("mixed-dtypes", lambda: nn.Conv1d(1, 1, 1)(torch.ones(1, 1).double())),
    ("mixed-dtypes", lambda: nn.Embedding(2, 2)(torch.ones(1))),
    ("inference-tensor-trained", lambda: nn.Linear(1, 1)(torch.inference_mode()(torch.ones)(1, 1))),
    ("scheduler-without-metric", lambda: ReduceLROnPlateau(torch.optim.SGD([leaf()])).step()),
    ("half-overflow", lambda: torch.ones(1).half().masked_fill(torch.ones(1).bool(), -1e9)),
    ("array-as-tensor", lambda: nn.Linear(1, 1)(torch.ones(1).numpy())),
    ("tensor-over-parameter", lambda: setattr(nn.Linear(1, 1), "weight", leaf())),
    ("missing-module-attribute", lambda: nn.ReLU().device),
    ("changed-api", lambda: functional.softmax(leaf(), axis=0)),
    ("changed-api", lambda: torch.symeig(leaf())),
    ("bfloat16-to-numpy", lambda: torch.ones(1).bfloat16().numpy()),
    ("module-not-initialized", Uninitialized),
    ("attribute-of-wrapper", lambda: nn.DataParallel(nn.ReLU()).generate),
    ("sampler-with-shuffle", lambda: DataLoader([1], shuffle=True, sampler=[0])),
]
NATIVE = "torch/lib/*torch_cpu.*"
SAME_DEVICE = "Expected all tensors to be on the same device, but found at least two devices, "
# The file that has the text, the text, and what completes the message.
QUOTED = [
    (
        "offloaded-model-moved",
        "accelerate/big_modeling.py",
        "You can't move a model that has some modules offloaded",
        "",
    ),
    (
        "quantized-model-converted",
        "transformers/modeling_utils.py",
        "`.half()` is not supported for quantized model",
        "",
    ),
    (
        "quantized-model-converted",
        "transformers/modeling_utils.py",
        "Calling `cuda()` is not supported for `8-bit`",
        "",
    ),
    (
        "quantized-model-trained",
        "transformers/trainer_utils.py",
        "You cannot perform fine-tuning on purely quantized models",
        "",
    ),
    (
        "mapped-model-in-distributed-run",
        "accelerate/accelerator.py",
        "You can't train a model that has been loaded with `device_map",
        "",
    ),
    (
        "pipeline-moves-mapped-model",
        "transformers/pipelines/base.py",
        "loaded with `accelerate` and therefore cannot be moved to a specific device",
        "",
    ),
    ("mixed-devices", NATIVE, SAME_DEVICE, "cuda:0 and cpu!"),
    ("mixed-devices", NATIVE, "indices should be either on ", "cpu or on the same device as the indexed tensor (cpu)"),
    ("two-gpus", NATIVE, SAME_DEVICE, "cuda:0 and cuda:1!"),
    ("no-such-gpu", "torch/cuda/__init__.py", "Invalid device id", ""),
    ("no-cuda", "torch/cuda/__init__.py", "Torch not compiled with CUDA enabled", ""),
    ("unsafe-to-autocast", NATIVE, "torch.nn.BCELoss are unsafe to autocast", ""),
    (
        "model-wrapped-before-move",
        "torch/nn/parallel/distributed.py",
        "device_ids and output_device arguments ",
        "only work with",
    ),
    ("collective-on-cpu", NATIVE, "No backend type associated with device type ", "cpu"),
    ("cuda-in-loader", "torch/cuda/__init__.py", "Cannot re-initialize CUDA in forked subprocess", ""),
    ("out-of-memory", "accelerate/utils/memory.py", "MPS backend out of memory", ""),
    ("float64-on-mps", "torch/testing/_internal/*.py", "Cannot convert a MPS Tensor to float64", " dtype"),
    (
        "generator-on-another-device",
        "torch/include/ATen/core/Generator.h",
        "Expected a '",
        "cuda' device type for generator but found 'cpu'",
    ),
    ("device-side-assert", "transformers/testing_utils.py", "device-side assert triggered", ""),
    ("collective-timeout", NATIVE, "Timed out waiting ", "2000ms for recv operation to complete"),
    ("parameter-ready-twice", NATIVE, "Expected to mark a variable ready only once", ""),
    ("unused-parameters", NATIVE, "Expected to have finished reduction in the prior iteration", ""),
    (
        "no-pad-token",
        "transformers/tokenization_utils_base.py",
        "Asking to pad but the tokenizer does not have a padding token",
        "",
    ),
    ("no-loss", "transformers/trainer*.py", "The model did not return a loss from the inputs", ""),
]
# NCCL is no part of a CPU build, so this text comes from public reports.
REPORTED = [("ranks-share-a-gpu", "Duplicate GPU detected : rank 0 and rank 1 both on CUDA device 1000")]
# The same text means something else under these frames.
NARROWED = [
    ("weight-not-loaded", "meta-weight", "transformers/modeling_utils.py from_pretrained"),
    ("quantized-model-without-index", "device-is-none", "accelerate/accelerator.py prepare_model"),
]


def raised(action):
    with pytest.raises(Exception) as caught, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        action()
    return read_tracebacks("".join(traceback.format_exception(caught.value)))[-1]


def has_text(file, text):
    with file.open("rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return data.find(text.encode()) >= 0


@pytest.mark.parametrize(("name", "action"), RAISED, ids=[name for name, _ in RAISED])
def test_raised_error_is_recognized(name, action):
    error = raised(action)
    assert getattr(recognize(error), "name", error.summary) == name


@pytest.mark.parametrize(("name", "files", "text", "rest"), QUOTED, ids=[each[0] for each in QUOTED])
def test_librarys_text_is_recognized(name, files, text, rest):
    assert any(file.stat().st_size and has_text(file, text) for file in PACKAGES.glob(files))
    assert recognize(Traceback((), "RuntimeError", text + rest)).name == name


@pytest.mark.parametrize(("name", "usual", "frame"), NARROWED)
def test_frames_narrow_an_error(name, usual, frame):
    assert recognize(raised(next(action for each, action in RAISED if each == usual)), frame).name == name


@pytest.mark.parametrize(("name", "text"), REPORTED)
def test_reported_text_is_recognized(name, text):
    last_error = f"NCCL error in: NCCLUtils.hpp:275, invalid usage\nLast error:\n{text}"
    assert recognize(Traceback((), "DistBackendError", last_error)).name == name


def test_error_with_no_message_is_known_by_its_frames():
    from transformers import BatchEncoding

    error = raised(lambda: BatchEncoding({}).shape)
    assert recognize(error, f"{error.frames[-1].path} {error.frames[-1].function}").name == "encoding-as-ids"
    assert recognize(error) is None


def test_devices_that_meet_in_an_optimizer_are_its_state_unless_it_ran_a_closure():
    error = Traceback((), "RuntimeError", SAME_DEVICE + "cuda:0 and cpu!")
    assert recognize(error, "x/torch/optim/adam.py step").name == "optimizer-state-on-another-device"
    assert recognize(error, "x/torch/optim/adam.py step\nx/torch/nn/linear.py forward").name == "mixed-devices"


def test_every_entry_is_tested():
    tested = {each[0] for each in (*RAISED, *QUOTED, *NARROWED, *REPORTED)}
    tested |= {"optimizer-state-on-another-device", "encoding-as-ids"}
    assert sorted(known.name for known in KNOWN_ERRORS) == sorted(tested)
    assert SUSPECTS.keys() | LEADS.keys() | HINTS.keys() <= tested


def test_every_name_in_the_table_is_a_rule():
    named = {name for known in KNOWN_ERRORS for name in f"{known.here} {known.earlier}".split()}
    assert named - {rule.name for rule in all_rules()} == set()


def test_manual_lists_every_entry():
    rows = (Path(__file__).parents[2] / "docs/diagnose.md").read_text().partition("## Known errors")[2].splitlines()
    assert [row.split()[1] for row in rows if row.startswith("| ")][1:] == [known.name for known in KNOWN_ERRORS]

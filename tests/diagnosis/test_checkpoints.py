import json

import pytest
import torch
from pasting import written
from safetensors.torch import save_file

LOADING = "model = Llama.from_pretrained(path, device_map=where)"
TEXT = written(
    "ValueError: weight is on the meta device, we need a `value` to put in on 0.", ("/x/a.py", 1, "<module>", LOADING)
)
SAVERS = {
    "safetensors": save_file,
    "bin": torch.save,
    "old.bin": lambda tensors, path: torch.save(tensors, path, _use_new_zipfile_serialization=False),
}


@pytest.fixture(params=SAVERS)
def shard(request, project):
    """Writes a checkpoint of two shards, and returns the second."""
    project("a.py", LOADING + "\n")
    first, second = (f"{i}.{request.param}" for i in (1, 2))
    weight_map = {"embed.weight": first, "layers.7.weight": second, "layers.8.weight": second}
    folder = project("model/model.index.json", "\ufeff" + json.dumps({"weight_map": weight_map})).parent

    def write(*names):
        SAVERS[request.param]({name: torch.ones(64) for name in names}, folder / second)
        return folder / second

    SAVERS[request.param]({"embed.weight": torch.ones(1)}, folder / first)
    return write


def verdict(causes):
    assert causes(TEXT, "--checkpoint", "model") == [("outside the source", "weight-not-loaded", "a.py", 1)]
    return causes.found[0]["message"]


def test_tensor_that_a_shard_lacks_is_named(shard, causes):
    name = shard("layers.8.weight").name
    assert verdict(causes).endswith(f"{name} lacks layers.7.weight, which the index puts there")


def test_sound_checkpoint_is_cleared(shard, causes):
    shard("layers.7.weight", "layers.8.weight")
    assert "have all that their index lists" in verdict(causes)
    assert "have the 3 tensors listed" in causes.remarks


def test_shard_that_did_not_arrive(shard, causes):
    file = shard("layers.7.weight", "layers.8.weight")
    file.write_bytes(file.read_bytes()[:200])
    assert "is cut short" in verdict(causes)
    file.write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "Git LFS pointer" in verdict(causes)
    file.unlink()
    assert verdict(causes).endswith(f"{file.name} is missing")


@pytest.mark.parametrize(
    ("name", "content", "complaint"),
    [
        ("other/a.txt", "", "model is not a folder"),
        ("model/model.safetensors", "", "has no *.index.json"),
        ("model/a.index.json", "{", "a.index.json: Expecting"),
        ("model/a.index.json", "[]", "needs a `weight_map`"),
    ],
)
def test_folder_that_is_no_sharded_checkpoint(project, cli, name, content, complaint):
    project(name, content)
    result = cli("diagnose", "--checkpoint", "model", input=TEXT)
    assert (result.exit_code, complaint in result.stderr) == (2, True)

"""Which files of settings the shape analysis reads, and what its fix leaves alone."""

import pytest

import torchlint

PROGRAM = "import torch, yaml\nc = yaml.safe_load(open({!r}))\ntorch.nn.Linear(c['d'], 2)(torch.rand(3))\n"


@pytest.mark.parametrize(
    ("path", "text", "expected"),
    [
        ("conf/c.yaml", "d: 4", ["TL651"]),
        ("../outside.yaml", "d: 4", []),
        ("large.yaml", "d: 4\n" + "#" * 30_000, []),
        ("tagged.yaml", "d: 4\ne: !!bool abc", []),
    ],
    ids=["at the root", "outside", "large", "broken"],
)
def test_settings_are_read_only_from_small_files_of_the_project(tmp_path, path, text, expected):
    root = tmp_path / "project"
    for folder in (".git", "src", "conf"):
        (root / folder).mkdir(parents=True)
    (root / path).write_text(text)
    assert [each.code for each in torchlint.check_source(PROGRAM.format(path), root / "src/a.py")] == expected


@pytest.mark.parametrize(("width", "made_for"), [(8, 8), (6, 16)])
def test_fix_keeps_a_width_that_the_heads_divide(tmp_path, width, made_for):
    program = "import torch\nlayer = torch.nn.MultiheadAttention({}, 4)\nx = torch.rand(2, 3, {})\nlayer(x, x, x)\n"
    fixed = torchlint.fix_source(program.format(16, width), tmp_path / "a.py", unsafe=True)
    assert fixed == program.format(made_for, width)

import pytest

import torchlint


def is_reported(code):
    return bool(torchlint.check_source("import torch\n" + code, select=["TL301"]))


@pytest.mark.parametrize(
    "code",
    [
        "torch.load(p)  # torchlint: ignore[load-without-map-location]",
        "torch.load(p)  # type: ignore  # torchlint: ignore[TL101, TL301] saved on the CPU",
        "torch.load(p)  # torchlint: ignore",
        "torch.load(p)  # noqa: E501,TL301",
        "torch.load(p)  # noqa",
        "x = [  # noqa: TL301\n    torch.load(p),\n]",
        "x = [\n    torch.load(p),\n]  # noqa: TL301",
        "if (\n    torch.load(p)\n):  # noqa: TL301\n    pass",
        "\f\ntorch.load(p)  # noqa: TL301",
        "torch.load(p)\n# torchlint: ignore-file[TL301]",
        "# torchlint: ignore-file\ntorch.load(p)",
    ],
)
def test_silenced(code):
    assert not is_reported(code)


@pytest.mark.parametrize(
    "code",
    [
        "torch.load(p)  # torchlint: ignore[none-as-device]",
        "torch.load(p)  # noqa: E501",
        "torch.load('# noqa')",
        "torch.load(p)\nx = 1  # noqa",
        "if torch.load(p):\n    pass  # noqa",
        "def f():  # noqa\n    torch.load(p)",
        "# torchlint: ignore-file[TL101]\ntorch.load(p)",
    ],
)
def test_not_silenced(code):
    assert is_reported(code)


def test_misspelt_rule_is_pointed_out(project, cli):
    project("a.py", "x = 1  # torchlint: ignore[none-as-devise]\n")
    assert cli("check").stderr == "warning: a.py:1: unknown rule `none-as-devise`; did you mean `none-as-device`?\n"

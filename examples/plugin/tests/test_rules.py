from pathlib import Path

import pytest

from torchlint.testing import assert_findings, read_cases

PAGE = Path(__file__).parents[1] / "src/torchlint_acme/pages/float64-on-gpu.md"


@pytest.mark.parametrize("case", read_cases(PAGE), ids=lambda case: case.title)
def test_the_page(case):
    assert_findings(case, plugins=["acme"])


def test_the_tensor_may_come_from_another_file():
    files = {
        "data.py": """
            import torch

            def targets():
                return torch.ones(4).double()
        """,
        "train.py": """
            from data import targets

            y = targets().cuda()  # warning: float64-on-gpu
        """,
    }
    assert_findings(files, plugins=["acme"])

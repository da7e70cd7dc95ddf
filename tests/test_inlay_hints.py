"""Each program is written as an editor shows it, with its hints between « and ». Any other hint fails the test."""

import re
from textwrap import dedent

import pytest

from torchlint.config.settings import Settings
from torchlint.engine.hints.finding import hints_in
from torchlint.source.workspace import Workspace

PROGRAMS = {
    "a script": """
        device = "cuda" if torch.cuda.is_available() else "cpu"
        fresh = nn.Linear(4, 2)
        model«cuda or cpu» = fresh.to(device)
        x«(8, 4) cpu» = alias«(8, 4) cpu» = torch.ones(8, 4)
        y«(8, 2) cuda or cpu» = model(x.to(device))
        left«(4, 4) cuda:1», count = torch.ones(4, 4, device="cuda:1"), 3
        total«() cpu» = x.sum()
        typed: torch.Tensor = torch.ones(1)
        unknown = load()
    """,
    "branches": """
        if condition():
            x«(2, 3) cpu» = torch.ones(2, 3)
            maybe = None
        else:
            x«(5, 3) cuda» = maybe«(5, 3) cuda» = torch.ones(5, 3).cuda()
        y«(?, 3) cuda or cpu» = x
        z = maybe
        ranks«(..., 3) cpu» = torch.ones(3) if other() else torch.ones(2, 3)
    """,
    "options": """
        parser = argparse.ArgumentParser()
        parser.add_argument("--big", action="store_true")
        parser.add_argument("--width", type=int, default=16)
        parser.add_argument("--device", default="cuda")
        args = parser.parse_args()
        x«(?, 3) cpu» = torch.ones(64 if args.big else 8, 3)
        y«(2, width)» = torch.ones(2, args.width, device=args.device)
    """,
    "calls": """
        def double(x):
            y = x * 2
            z«(?, 6)» = x.view(-1, 6)
            return y
        def outer(n):
            def inner():
                x = torch.ones(n)
            inner()
        a«(2, 6) cpu» = double(torch.ones(2, 6))
        outer(3)
    """,
    "a module": """
        class Net(nn.Module):
            def __init__(self, config):
                super().__init__()
                self.up = nn.Linear(config.width, 3 * config.width)
                self.width = config.width
                self.scale«(1, width)» = torch.ones(1, config.width)
            def forward(self, x):
                B, T, C = x.shape
                q«(B, T, width)», k«(B, T, width)», v«(B, T, width)» = self.up(x).split(self.width, dim=2)
    """,
    "a list of widths": """
        class Net(nn.Module):
            def __init__(self, widths):
                super().__init__()
                last = 3
                for width in widths:
                    last = width
                self.scale«(2, last)» = torch.ones(2, last)
                self.table«(?, 5)» = torch.ones(len(widths), 5)
    """,
    "a number of layers": """
        class Net(nn.Module):
            def __init__(self, depth=4):
                super().__init__()
                self.layers = nn.ModuleList([nn.Linear(3, 3) for _ in range(depth)])
                self.gates«(depth, 3)» = torch.ones(depth, 3)
    """,
    "a long loop": """
        x«(1, 3) cpu» = torch.ones(1, 3)
        parts = []
        def sized():
            return torch.ones(i)
        for i in range(1, 1000):
            x«cpu» = torch.cat([x, torch.ones(1, 3)])
            by_index«cpu» = torch.ones(i, 2)
            by_global«cpu» = sized()
            steady«(5,) cpu» = torch.ones(5)
            twice«(5,) cpu» = steady * 2
            parts.append(steady)
            stacked«cpu» = torch.stack(parts)
            if i == 1:
                y«(1,) cpu» = torch.ones(1)
            else:
                y«cpu» = torch.ones(2)
            z«cpu» = y
    """,
    "a short loop": """
        for n in (1, 2, 3):
            x«(?, 2) cpu» = torch.ones(n, 2)
    """,
    "a while loop": """
        x«(1,) cpu» = torch.ones(1)
        while more():
            x«cpu» = torch.cat([x, x])
    """,
    "batches": """
        model = nn.Linear(4, 2)
        loader = DataLoader(TensorDataset(torch.ones(100, 4)), batch_size=32)
        for epoch in range(100):
            for (x,) in loader:
                out«(batch, 2) cpu» = model(x)
        for i, (x,) in enumerate(DataLoader(TensorDataset(torch.ones(96, 4)), batch_size=32)):
            out«(batch, 2) cpu» = model(x)
            head«cpu» = x[:, :i]
    """,
    "names that would be mistaken": """
        def f(a, b):
            x«(a.dim, b.dim) cpu» = torch.ones(a.dim, b.dim)
        def g(x):
            rows, _ = x.shape
            return x.view(rows, 2)
        y«(?, 2)» = g(load())
    """,
    "a main function": """
        class Net(nn.Module):
            def __init__(self, width):
                super().__init__()
                self.fc = nn.Linear(width, 10)
            def forward(self, x):
                return self.fc(x)
        def main():
            model«cuda» = Net(4).cuda()
            out«(8, 10) cuda» = model(torch.ones(8, 4).cuda())
        main()
    """,
    "code that never runs": """
        x«(1,) cpu» = torch.ones(1)
        if False:
            y = x
    """,
}
IMPORTS = "import argparse, torch\nfrom torch import nn\nfrom torch.utils.data import DataLoader, TensorDataset\n"


@pytest.mark.parametrize("name", PROGRAMS)
def test_hints(name, tmp_path):
    shown = IMPORTS + dedent(PROGRAMS[name])
    lines = re.sub("«.*?»", "", shown).split("\n")
    (tmp_path / ".git").mkdir()
    (tmp_path / "a.py").write_text("\n".join(lines))
    hints, _ = hints_in(tmp_path / "a.py", Settings(()), Workspace())
    for hint in reversed(hints):
        row, column = hint.location.row - 1, hint.location.column - 1
        lines[row] = f"{lines[row][:column]}«{f'{hint.shape} {hint.device}'.strip()}»{lines[row][column:]}"
    assert lines == shown.split("\n")

"""Small inputs that several test files use."""

import json

LOAD = 'import torch\nmodel.load_state_dict(torch.load("a.pt"))\n'
LOAD_FIXED = 'import torch\nmodel.load_state_dict(torch.load("a.pt", map_location="cpu"))\n'
NONE_DEVICE = "import torch\ntorch.cuda.set_device(None)\n"
BOTH = LOAD + "torch.cuda.set_device(None)\n"


def notebook(*cells, **dump):
    """A cell that starts with `md:` is Markdown."""
    entries = [
        {"cell_type": "markdown", "metadata": {}, "source": [cell[3:]]}
        if cell.startswith("md:")
        else {"cell_type": "code", "metadata": {}, "outputs": [], "source": cell.splitlines(keepends=True)}
        for cell in cells
    ]
    return json.dumps({"cells": entries, "metadata": {}, "nbformat": 4, "nbformat_minor": 5}, **{"indent": 1, **dump})


def places(result):
    """The file, row and code of each finding in a run's JSON output."""
    return [(f["filename"].rpartition("/")[2], f["location"]["row"], f["code"]) for f in json.loads(result.stdout)]

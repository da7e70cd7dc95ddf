"""Times the language server on a 500-line file in a warm project, from an edit to its diagnostics.

Each edit is followed by a save, which skips the debounce, so the time is that of the analysis and the protocol.
Usage: python benchmarks/server_latency.py [FILE...]. With no FILE it makes up a hard case: twenty training loops,
each with a model from another file and a finding.
"""

import asyncio
import statistics
import sys
import tempfile
import time
from pathlib import Path

from lsprotocol import types
from pygls.lsp.client import LanguageClient

from torchlint.server.session import DEBOUNCE_SECONDS

EDITS = 20
MODELS = 20
MODEL = """\
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(width, width) for _ in range(4)])
        self.head = nn.Linear(width, 2)

    def forward(self, x):
        for layer in self.layers:
            x = x + torch.relu(layer(x))
        return self.head(x)
"""
TRAINING = """
def train_{i}(args, loader):
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    model = net_{i}.Net(args.width).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=args.lr)
    if args.resume:
        saved = torch.load(args.resume)
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
    model.zero_grad()
    losses = []
    for epoch in range(args.epochs):
        model.train()
        for inputs, labels in loader:
            inputs, labels = inputs.to(device), labels.to(device)
            loss = torch.nn.functional.cross_entropy(model(inputs), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        if epoch % args.every == 0:
            torch.save(dict(model=model.state_dict()), f"{{epoch}}.pt")
    return sum(losses) / len(losses)

"""


def made_up(folder: Path) -> Path:
    (folder / ".git").mkdir()
    for i in range(MODELS):
        (folder / f"net_{i}.py").write_text(MODEL)
    imports = "import torch\n\n" + "".join(f"import net_{i}\n" for i in range(MODELS))
    (folder / "train.py").write_text(imports + "".join(TRAINING.format(i=i) for i in range(MODELS)))
    return folder / "train.py"


async def measure(file: Path) -> float:
    text, uri = file.read_text(encoding="utf-8"), file.as_uri()
    client, published = LanguageClient("benchmark", "1"), asyncio.Queue()
    client.feature(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)(lambda params: published.put_nowait(params))
    started = time.perf_counter()
    await client.start_io(sys.executable, "-m", "torchlint", "server")
    await client.initialize_async(types.InitializeParams(types.ClientCapabilities(), root_uri=file.parent.as_uri()))
    client.initialized(types.InitializedParams())
    client.text_document_did_open(types.DidOpenTextDocumentParams(types.TextDocumentItem(uri, "python", 0, text)))
    findings = len((await published.get()).diagnostics)
    launch = time.perf_counter() - started

    times = []
    for version in range(1, EDITS + 1):
        await asyncio.sleep(DEBOUNCE_SECONDS)  # typing leaves at least this between two analyses
        change = types.TextDocumentContentChangeWholeDocument(f"{text}\nedit = {version}\n")
        document = types.VersionedTextDocumentIdentifier(uri=uri, version=version)
        started = time.perf_counter()
        client.text_document_did_change(types.DidChangeTextDocumentParams(document, [change]))
        client.text_document_did_save(types.DidSaveTextDocumentParams(types.TextDocumentIdentifier(uri)))
        while (await published.get()).version != version:
            pass
        times.append(1000 * (time.perf_counter() - started))
    print(
        f"{file.name}, {len(text.splitlines())} lines, {findings} findings: {launch:.1f} s from launch, then a median"
        f" of {statistics.median(times):.0f} ms, from {min(times):.0f} to {max(times):.0f}"
    )
    await client.shutdown_async(None)
    client.exit(None)
    await client.stop()
    return statistics.median(times)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        files = [Path(each).absolute() for each in sys.argv[1:]] or [made_up(Path(scratch))]
        medians = [asyncio.run(measure(file)) for file in files]
    print(
        f"median of {len(medians)}: {statistics.median(medians):.0f} ms; {sum(e < 200 for e in medians)} under 200 ms"
    )

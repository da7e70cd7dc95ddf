"""Times the language server on real files of about 500 lines, from an edit to its diagnostics.

Each edit is followed by a save, which skips the debounce, so the time is that of the analysis and the protocol.
"""

import argparse
import asyncio
import statistics
import sys
import time
from pathlib import Path

import corpus
import tomli
from lsprotocol import types
from pygls.lsp.client import LanguageClient

from torchlint.server.session import DEBOUNCE_SECONDS

EDITS = 9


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


def recorded_files(options):
    pins = tomli.loads((corpus.DATA / "pins.toml").read_text())["tuning"]
    rows = [line.split("\t") for line in (corpus.DATA / "edited.tsv").read_text().splitlines() if line[0] != "#"]
    return [corpus.folder_of(name, pins[name], options) / path for name, path in rows]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="*", type=Path, help="in place of those in benchmarks/corpus/edited.tsv")
    corpus.add_download_options(parser)
    options = parser.parse_args()
    medians = [asyncio.run(measure(file.absolute())) for file in options.files or recorded_files(options)]
    quick = sum(each < 200 for each in medians)
    print(
        f"The median of {len(medians)} is {statistics.median(medians):.0f} ms. {quick} are"
        f" under 200 ms (goal: 18 of 20), and the slowest takes {max(medians):.0f} ms (goal: 500)."
    )


if __name__ == "__main__":
    main()

"""Lints a pinned corpus of other people's code, and shows what has changed since the recorded run.

    python benchmarks/corpus.py tuning             # the findings that are new or gone
    python benchmarks/corpus.py tuning --record    # ... and keep them; a new one gets the verdict "unread"
    python benchmarks/corpus.py tuning --fixes     # apply every fix to a copy, twice
    python benchmarks/corpus.py held-out --count   # ... and count the verdicts of the recorded run

benchmarks/corpus/ has only pointers and verdicts. The code is downloaded into --work.
"""

import argparse
import csv
import io
import json
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import tomli

from torchlint.source.document import SourceError
from torchlint.source.opening import open_document
from torchlint.source.parsing import compiles

DATA = Path(__file__).parent / "corpus"
COLUMNS = ("source", "path", "cell", "row", "code", "severity")
WANTED = (".py", ".ipynb", ".toml", ".lock", ".cfg", ".txt", ".yml", ".yaml")
ON_BY_DESIGN = ("TL301", "TL401")


def git(folder, *words, **options):
    return subprocess.run(["git", "-C", folder, *words], check=True, capture_output=True, **options).stdout


def download(name, pin, into, clones):
    if "/" not in name:
        words = ["install", "--quiet", "--no-deps", "--no-compile", "--target", into, f"{name}=={pin}"]
        subprocess.run([sys.executable, "-m", "pip", *words], check=True)
        return
    owner, repository = name.split("/")
    clone = clones.format(owner=owner, name=repository) if clones else into / ".git"
    (into / ".git").mkdir()
    if not clones:
        git(clone, "init", "--bare")
        git(clone, "fetch", "--depth", "1", f"https://github.com/{name}", pin)
    entries = [each.split(None, 3) for each in git(clone, "ls-tree", "-rz", pin).decode().split("\0") if each]
    files = [(blob, path) for mode, _, blob, path in entries if mode.startswith("100") and path.endswith(WANTED)]
    blobs = io.BytesIO(git(clone, "cat-file", "--batch", input="".join(f"{blob}\n" for blob, _ in files).encode()))
    for _, path in files:
        size = blobs.readline().split()[-1]
        if size != b"missing":  # a partial clone lacks its largest files
            (into / path).parent.mkdir(parents=True, exist_ok=True)
            (into / path).write_bytes(blobs.read(int(size) + 1)[:-1])


def add_download_options(parser):
    parser.add_argument("--work", type=Path, default=Path(tempfile.gettempdir(), "torchlint-corpus"))
    parser.add_argument("--clones", help="git directories to read in place of GitHub, as 'DIR/{owner}/{name}'")


def folder_of(name, pin, options):
    folder = options.work / f"{name.replace('/', '+')}@{pin[:12]}"
    if not folder.exists():
        options.work.mkdir(parents=True, exist_ok=True)
        unfinished = Path(tempfile.mkdtemp(dir=options.work))
        download(name, pin, unfinished, options.clones)
        unfinished.rename(folder)
    return folder


def lint(*arguments):
    words = ["check", "--isolated", "--no-cache", "--output-format", "json", *arguments]
    done = subprocess.run([sys.executable, "-m", "torchlint", *words], capture_output=True, text=True)
    if done.returncode not in (0, 1):
        sys.exit(done.stderr)
    return json.loads(done.stdout)


def findings_in(name, folder):
    def pointer(found):
        path = Path(found["filename"]).resolve().relative_to(folder.resolve()).as_posix()
        return name, path, str(found["cell"] or ""), str(found["location"]["row"]), found["code"], found["severity"]

    return {pointer(each): each["message"] for each in lint(folder)}


def read_verdicts(file):
    rows = csv.DictReader(file.read_text().splitlines(), delimiter="\t") if file.exists() else ()
    return {tuple(row[column] for column in COLUMNS): row["verdict"] for row in rows}


def write_verdicts(file, verdicts):
    rows = [(*COLUMNS, "verdict"), *((*pointer, verdict) for pointer, verdict in sorted(verdicts.items()))]
    file.write_text("".join("\t".join(row) + "\n" for row in rows))


def compare(found, recorded, sources):
    gone = [each for each in recorded if each[0] in sources and each not in found]
    for pointer in sorted(gone):
        print("-", *pointer, f"({recorded[pointer]})")
    for pointer in sorted(found.keys() - recorded.keys()):
        print("+", *pointer, found[pointer])
    print(f"{len(found)} findings: {len(found.keys() - recorded.keys())} new, {len(gone)} gone")


def show_precision(verdicts):
    others = {pointer: verdict for pointer, verdict in verdicts.items() if pointer[4] not in ON_BY_DESIGN}
    errors = {pointer: verdict for pointer, verdict in verdicts.items() if pointer[5] == "error"}
    for title, chosen in (("all", verdicts), (f"without {' and '.join(ON_BY_DESIGN)}", others), ("errors", errors)):
        print(f"{title}: {len(chosen)},", dict(Counter(chosen.values())))


def is_valid(file):
    try:
        document = open_document(file, file.read_bytes())
    except SourceError:
        return [False]
    return [compiles(document, cell.number) for cell in document.cells]


def try_fixes(name, folder, found):
    """Whether the files that have findings still compile after all fixes, and stay as they are on a second pass."""
    paths = sorted({pointer[1] for pointer in found})
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(folder, Path(scratch, "copy"))
        files = [copy / path for path in paths]
        passes = []
        for _ in range(2 if files else 0):
            lint("--fix", "--unsafe-fixes", *files)
            passes.append([file.read_bytes() for file in files])
        changed = [path for path in paths if (copy / path).read_bytes() != (folder / path).read_bytes()]
        broken = [path for path in changed if is_valid(copy / path) != is_valid(folder / path)]
    unsettled = [path for path, *both in zip(paths, *passes, strict=True) if both[0] != both[1]] if passes else []
    print(f"{name}: {len(changed)} files fixed, broken {broken}, unsettled {unsettled}")
    return not broken and not unsettled


def main():
    pins = tomli.loads((DATA / "pins.toml").read_text())
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("set", choices=pins)
    parser.add_argument("only", nargs="*", help="packages or repositories, in place of the whole set")
    add_download_options(parser)
    for flag in ("--record", "--fixes", "--count"):
        parser.add_argument(flag, action="store_true")
    options = parser.parse_args()

    sources = {name: pin for name, pin in pins[options.set].items() if name in options.only or not options.only}
    file = DATA / f"{options.set}.tsv"
    recorded, found, fixes_hold = read_verdicts(file), {}, True
    for name, pin in sources.items():
        folder = folder_of(name, pin, options)
        own = findings_in(name, folder)
        found |= own
        fixes_hold &= not options.fixes or try_fixes(name, folder, own)
    compare(found, recorded, sources)
    if options.record:
        others = {pointer: verdict for pointer, verdict in recorded.items() if pointer[0] not in sources}
        write_verdicts(file, others | {pointer: recorded.get(pointer, "unread") for pointer in found})
    if options.count:
        show_precision(read_verdicts(file))
    return 0 if fixes_hold else 1


if __name__ == "__main__":
    sys.exit(main())

"""Times torchlint, TorchFix, torch-preflight, pyrefly and libcst's bare parse on timm, side by side.

    python benchmarks/speed.py                   # all but transformers; the peers take minutes
    python benchmarks/speed.py cold warm edit    # only these measures
    python benchmarks/speed.py cold transformers # the cost per line, and the memory, of a package ten times the size
    python benchmarks/speed.py --folder src      # on a copy of this folder, in place of timm

The sources and the peers are installed into --work, once. Run it on a quiet machine.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import venv
from pathlib import Path
from typing import NamedTuple

TIMM, TRANSFORMERS = "timm==1.0.32", "transformers==5.27.1"
PEERS = {
    "torchfix": ("torchfix==0.7.0", []),
    "torch-preflight": ("torch-preflight==0.5.0", ["check"]),
    "pyrefly": ("pyrefly==1.5.3", ["check", "--python-interpreter-path", sys.executable]),  # so that it reads torch
}
MEASURES = ("cold", "warm", "edit", "script", "inside", "inside-warm", "parse", *PEERS, "transformers")
GOALS = {"warm": "under 0.3 s", "edit": "under 1 s", "script": "under 0.8 s"}
GOALS |= {"inside": "under 3 s, for the slowest", "inside-warm": "under 0.8 s, for the slowest"}
EDITED = "models/convnext.py"
SCRIPT_LINES = 200
SHORT_FILES = 20  # checked one by one, inside the package
BARE_PARSE = """\
import gc, pathlib, sys, libcst
gc.disable()
for file in pathlib.Path(sys.argv[1]).rglob("*.py"):
    libcst.parse_module(file.read_bytes())
"""


class Cost(NamedTuple):
    wall: float
    cpu: float
    megabytes: float  # of the largest process


def timed(words, folder, **environment):
    # An installed program has its bytecode, so a checkout may write its own.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""} | environment
    with tempfile.TemporaryFile() as output:
        started = time.perf_counter()
        process = subprocess.Popen(words, cwd=folder, env=environment, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        text = output.read().decode(errors="replace")
    if process.returncode not in (0, 1) or "Traceback (most recent call last)" in text:
        sys.exit(f"{words} failed with status {process.returncode}:\n{text[-2000:]}")
    return Cost(wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))


def median(costs):
    return Cost(*map(statistics.median, zip(*costs, strict=True)))


def pip_install(python, *words):
    subprocess.run([python, "-m", "pip", "install", "--quiet", *words], check=True)


def source_of(requirement, work):
    name = requirement.partition("==")[0]
    if not (work / requirement / name).is_dir():
        pip_install(sys.executable, "--no-deps", "--no-compile", "--target", work / requirement, requirement)
    return work / requirement / name


def peer_command(name, work):
    requirement, words = PEERS[name]
    scripts = work / requirement / "bin"
    if not (scripts / name).exists():
        venv.create(work / requirement, with_pip=True)
        pip_install(scripts / "python", requirement)
    return [scripts / name, *words]


def line_count(file):
    return file.read_bytes().count(b"\n")


class Subject:
    """A copy of a folder, in a repository of its own and with a cache of its own."""

    def __init__(self, original, scratch):
        self.root = Path(tempfile.mkdtemp(dir=scratch))
        (self.root / ".git").mkdir()
        self.folder = shutil.copytree(original, self.root / original.name, ignore=shutil.ignore_patterns("__pycache__"))
        self.files = sorted(self.folder.rglob("*.py"))
        self.lines = sum(map(line_count, self.files))
        self._cache = self.root / "cache"

    def run(self, words, target=None):
        return timed([*words, target or self.folder], self.root, TORCHLINT_CACHE_DIR=str(self._cache))

    def check(self, target=None):
        return self.run([sys.executable, "-m", "torchlint", "check"], target)

    def cold(self, target=None):
        shutil.rmtree(self._cache, ignore_errors=True)
        return self.check(target)

    def after_an_edit(self):
        edited = self.folder / EDITED if (self.folder / EDITED).exists() else max(self.files, key=line_count)
        with edited.open("a") as file:
            file.write("\nEDITED = True\n")
        return self.check()

    def short_files(self):
        """Those that use torch, the nearest to 200 lines first."""
        with_torch = [file for file in self.files if b"import torch" in file.read_bytes()]
        return sorted(with_torch, key=lambda file: abs(line_count(file) - SCRIPT_LINES))

    def as_a_script(self):
        """The first of them, alone in a repository."""
        chosen = self.short_files()[0]
        alone = Path(tempfile.mkdtemp(dir=self.root.parent))
        (alone / ".git").mkdir()
        return shutil.copy(chosen, alone)


def measure(name, subject, options):
    repeats = range(options.repeats)
    match name:
        case "cold" | "transformers":
            return subject.cold()
        case "warm" | "edit":
            subject.check()  # fills the cache
            return median(subject.check() if name == "warm" else subject.after_an_edit() for _ in repeats)
        case "script":
            return median(subject.cold(subject.as_a_script()) for _ in repeats)
        case "inside":
            return max(subject.cold(file) for file in subject.short_files()[:SHORT_FILES])
        case "inside-warm":
            return max((subject.check(file), subject.check(file))[1] for file in subject.short_files()[:SHORT_FILES])
        case "parse":
            return subject.run([sys.executable, "-c", BARE_PARSE])
    return subject.run(peer_command(name, options.work))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measures", nargs="*", metavar="MEASURE", help=", ".join(MEASURES))
    parser.add_argument("--work", type=Path, default=Path(tempfile.gettempdir(), "torchlint-speed"))
    parser.add_argument("--folder", type=Path, help="measure this folder in place of timm")
    parser.add_argument("--repeats", type=int, default=5, help="of the short measures, whose median is shown")
    options = parser.parse_args()
    options.work = options.work.resolve()
    if unknown := set(options.measures) - set(MEASURES):
        parser.error(f"unknown measures: {', '.join(sorted(unknown))}")

    costs, per_line = {}, {}
    with tempfile.TemporaryDirectory() as scratch:
        package = Subject(options.folder.resolve() if options.folder else source_of(TIMM, options.work), scratch)
        package.cold(package.as_a_script())  # writes torchlint's bytecode
        print(f"{package.folder.name}: {len(package.files)} files, {package.lines:,} lines; {os.cpu_count()} cores")
        print(f"{'':16}{'wall s':>8}{'CPU s':>8}{'MB':>6}  goal")
        for name in sorted(options.measures or MEASURES[:-1], key=MEASURES.index):
            subject = Subject(source_of(TRANSFORMERS, options.work), scratch) if name == "transformers" else package
            cost = costs[name] = measure(name, subject, options)
            per_line[name] = cost.cpu / subject.lines
            print(f"{name:16}{cost.wall:8.2f}{cost.cpu:8.2f}{cost.megabytes:6.0f}  {GOALS.get(name, '')}", flush=True)
    for peer in (name for name in PEERS if {"cold", name} <= costs.keys()):
        goal = " (goal: 12)" * (peer == "torchfix")
        print(f"Cold, torchlint is {costs[peer].wall / costs['cold'].wall:.2f} times as fast as {peer}{goal}.")
    if {"cold", "transformers"} <= costs.keys():
        ratio = per_line["transformers"] / per_line["cold"]
        print(f"A line of transformers costs {ratio:.2f} times the CPU time (goal: 1.5, and no process over 1,024 MB).")


if __name__ == "__main__":
    main()

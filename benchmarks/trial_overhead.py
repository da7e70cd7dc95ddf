"""What containment costs: `python benchmarks/trial_overhead.py` runs each program as a trial and with --write."""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

REPEATS = 3
FILES = 20_000
PROGRAMS = {
    "start, with an empty program": "",
    f"read {FILES:,} small files": "import glob\nfor name in glob.glob('data/*'): open(name, 'rb').read()",
}


def seconds(folder, *options):
    words = [sys.executable, "-m", "torchlint", "run", "--python", sys.executable, "--device", "simulated-cuda"]
    start = time.perf_counter()
    subprocess.run([*words, *options, "main.py"], cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - start


with tempfile.TemporaryDirectory() as folder:
    Path(folder, "data").mkdir()
    for i in range(FILES):
        Path(folder, "data", str(i)).write_bytes(b"x")
    for name, program in PROGRAMS.items():
        Path(folder, "main.py").write_text(program)
        pairs = [(seconds(folder), seconds(folder, "--write")) for _ in range(REPEATS)]
        trial, plain = map(statistics.median, zip(*pairs, strict=True))
        print(f"{name}: {trial:.1f} s as a trial, {plain:.1f} s with --write")

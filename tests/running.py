"""Starts torchlint in a process of its own, as `run` and `verify` need."""

import json
import subprocess
import sys

import pytest
import torch

from torchlint.runtime.containment.enclosure import enclosure

needs_a_gpu = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a real GPU")]
each_gpu = pytest.mark.parametrize("gpu", ["simulated-cuda", pytest.param("cuda", marks=needs_a_gpu)])


def command(subcommand, *arguments):
    return [sys.executable, "-m", "torchlint", subcommand, "--python", sys.executable, *map(str, arguments)]


def run(*arguments, subcommand="run", **options):
    return subprocess.run(command(subcommand, *arguments), capture_output=True, text=True, timeout=600, **options)


def verify(*arguments, runner=run, **options):
    """The exit status, and the JSON result."""
    done = runner("--output-format", "json", *arguments, subcommand="verify", **options)
    assert done.stdout, done.stderr
    return done.returncode, json.loads(done.stdout)


def memory(*arguments, cwd, runner=run):
    """The ended process, with the JSON report as its `report`."""
    file = cwd / "memory.json"
    done = runner("--output-format", "json", "-o", file, *arguments, subcommand="memory", cwd=cwd)
    assert file.exists(), done.stderr
    done.report = json.loads(file.read_text())
    return done


def verdicts(result):
    return [{device: each["verdict"] for device, each in fix["results"].items()} for fix in result["fixes"]]


def contained(program, **options):
    """The output and the effects of some Python, under containment alone."""
    with enclosure(contains=True) as inside:
        words = inside.command([sys.executable, "-B", "-c", program], {})
        done = subprocess.run(words, capture_output=True, text=True, timeout=600, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout, inside.effects()


def snapshot(folder):
    def state(path):
        found = path.lstat()
        return found.st_mode, found.st_nlink, found.st_mtime_ns, path.is_file() and path.read_bytes()

    return {str(path.relative_to(folder)): state(path) for path in folder.rglob("*")}

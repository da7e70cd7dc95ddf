"""Starts torchlint in a process of its own, as `run` and `verify` need."""

import json
import subprocess
import sys

import pytest
import torch

needs_a_gpu = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a real GPU")]
each_gpu = pytest.mark.parametrize("gpu", ["simulated-cuda", pytest.param("cuda", marks=needs_a_gpu)])


def command(subcommand, *arguments):
    return [sys.executable, "-m", "torchlint", subcommand, "--python", sys.executable, *map(str, arguments)]


def run(*arguments, **options):
    return subprocess.run(command("run", *arguments), capture_output=True, text=True, timeout=600, **options)


def verify(*arguments, **options):
    """The exit status, and the JSON result."""
    words = command("verify", "--output-format", "json", *arguments)
    done = subprocess.run(words, capture_output=True, text=True, timeout=900, **options)
    assert done.stdout, done.stderr
    return done.returncode, json.loads(done.stdout)


def verdicts(result):
    return [{device: each["verdict"] for device, each in fix["results"].items()} for fix in result["fixes"]]

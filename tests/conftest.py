import os
from contextlib import closing

import pytest
from click.testing import CliRunner
from fork_server import ForkServer

import torchlint.source.lower_statements  # noqa: F401 (the workers inherit the parser, in place of importing it each time)
from torchlint.cli.main import main

# Each core has a worker of its own already, and idle OpenMP threads spin.
os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(autouse=True)
def private_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("TORCHLINT_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    monkeypatch.delenv("PYTORCH_NVML_BASED_CUDA_CHECK", raising=False)  # importing Lightning in any test sets it


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Writes files into an empty repository, which is the working directory."""
    (tmp_path / ".git").mkdir()
    monkeypatch.chdir(tmp_path)

    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def cli():
    return lambda *arguments, **options: CliRunner().invoke(main, arguments, catch_exceptions=False, **options)


@pytest.fixture(scope="session")
def fork_server():
    with closing(ForkServer()) as server:
        yield server


@pytest.fixture(scope="session")
def run_forked(request):
    if hasattr(os, "fork"):
        return request.getfixturevalue("fork_server").run
    from running import run  # which imports torch

    return run


@pytest.fixture
def run_on(gpu, run_forked):
    """Runs a program for the test's `gpu`. CUDA doesn't survive a fork."""
    from running import run

    return run if gpu == "cuda" else run_forked


@pytest.fixture
def forked_trials(request):
    """The test's trials are forks, unless it is on a real GPU."""
    if hasattr(os, "fork") and not request.node.get_closest_marker("cuda"):
        with request.getfixturevalue("fork_server").starting_the_guests():
            yield
    else:
        yield

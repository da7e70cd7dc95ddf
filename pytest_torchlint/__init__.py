"""`pytest --simulated-cuda`. pytest loads this in every run, so it stands outside `torchlint` and imports no more."""

from __future__ import annotations

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("torchlint").addoption
    add("--simulated-cuda", action="store_true", default=None, help="Run the tests with a simulated GPU, on the CPU.")
    add("--no-simulated-cuda", action="store_false", dest="simulated_cuda", default=None, help="Turn it off again.")
    add("--simulated-gpus", type=int, metavar="N", help="How many GPUs to simulate (default: 1).")
    add("--simulated-gpu", type=str.lower, metavar="NAME", help="The card to simulate, such as t4 or h100.")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    # pytest would recompile all of a plugin's distribution for its `assert`s, in each run whose tests import torchlint.
    getattr(early_config.pluginmanager.rewrite_hook, "_must_rewrite", set()).discard("torchlint")
    options = early_config.known_args_namespace
    is_implied = options.simulated_gpus is not None or options.simulated_gpu is not None
    if options.simulated_cuda or (is_implied and options.simulated_cuda is None):
        from pytest_torchlint.simulating import simulate

        simulate(early_config, options.simulated_gpus, options.simulated_gpu)

"""What the project as a whole does about devices."""

from __future__ import annotations

from itertools import takewhile

from torchlint.flow.events import Site
from torchlint.library.facts.devices import Placement
from torchlint.library.facts.fetching import fetches_argument
from torchlint.library.facts.unseen_code import (
    SET_DEFAULT_DEVICE,
    chooses_devices,
    keeps_data_in_place,
    names_cuda,
)
from torchlint.project.callers import methods_named
from torchlint.project.index import Project
from torchlint.project.placement.conditions import choices_around
from torchlint.source import tree
from torchlint.source.parsing import Source
from torchlint.source.references import Code, has_main_guard
from torchlint.source.uses import nodes_of

# These send a model's inputs to its device.
_SCATTERING = ("DataParallel", "FullyShardedDataParallel", "fully_shard", "device_map", "dispatch_model", "deepspeed")


def uses_an_accelerator(project: Project) -> bool:
    """Whether the checked file, or one that may run with it, puts anything on a device."""
    if chooses_devices(Code.of(project.checked, project.resolver(project.checked))):
        return True
    return any(chooses_devices(Code.of(each)) for each in project.running_with_lazily(r"cuda|\.to\(|Trainer\("))


def may_change_the_default_device(project: Project) -> bool:
    return any(Code.of(each).refers_to(*SET_DEFAULT_DEVICE) for each in project.holding("set_default_"))


def is_only_for_gpus(project: Project) -> bool:
    """Whether its programs give each process a GPU, and none of them falls back on the CPU."""
    starts = any(Code.of(each).refers_to("torch.cuda.set_device") for each in project.running_with_lazily("set_device"))
    return starts and not any(map(has_a_fallback, project.running_with_lazily("is_available")))


def is_only_exported(project: Project) -> bool:
    """Whether the checked file is imported only by programs that export a model, and name no device."""
    importers = project.importers(project.checked) or ()
    exports = [Code.of(each) for each in importers if Code.of(each).refers_to("torch.onnx.export")]
    scripts = [each for each in importers if has_main_guard(each)]
    return bool(exports) and all(Code.of(each) in exports for each in scripts) and not any(map(names_cuda, exports))


def has_a_fallback(source: Source) -> bool:
    """Whether it picks the CPU where it finds no GPU."""
    tests = Code.of(source).references("torch.cuda.is_available")
    branches = (each for test in tests for each in source.ancestors(test) if isinstance(each, tree.If | tree.IfExp))
    return any(isinstance(node, tree.Constant) and node.value == "cpu" for each in branches for node in each.walk())


def may_have_come_back(placement: Placement, project: Project) -> bool:
    """Whether a call that wasn't followed may be to a function of the project that brings its result to the CPU."""
    methods = (each for name in sorted(placement.unseen_calls) for each in methods_named(project, name))
    return not all(keeps_data_in_place(*each) for each in methods)


def models_may_fetch_their_input(project: Project) -> bool:
    """Whether a model that the checked file is given may take an input from the CPU."""
    if any(map(_scatters, project.running_with_lazily("|".join(_SCATTERING)))):
        return True
    return forwards_may_fetch_their_input(project)


def forwards_may_fetch_their_input(project: Project) -> bool:
    models = project.running_with(project.checked, r"def forward\b")
    return models is None or any(
        fetches_argument(source, each, 1)
        for source in models
        for each in nodes_of(source, tree.FunctionDef)
        if each.name == "forward" and len(each.parameters) > 1 and each.parameters[1].kind == "positional"
    )


def forwards_may_give_arrays(project: Project) -> bool:
    """Whether a model that may run with the checked file makes NumPy arrays of its own results."""
    return any(
        each.name == "forward" and Code(source, each).calls("numpy")
        for source in project.running_with_lazily(r"(?s)def forward\b.*?\.numpy\(")
        for each in nodes_of(source, tree.FunctionDef)
    )


def _scatters(source: Source) -> bool:
    """A wrapper that a setting can leave out is no help to the runs without it."""
    file = Code.of(source)
    wrappers = ("DataParallel", "DistributedDataParallel", "FullyShardedDataParallel", "fully_shard")
    wrapping = (Site(source, use) for each in wrappers for use in file.references(f"torch.{each}"))
    is_always_wrapped = any(_is_used(each) and not choices_around(each) for each in wrapping)
    return (
        is_always_wrapped
        or file.passes("device_map")
        or file.refers_to("accelerate.dispatch_model", "deepspeed.initialize")
    )


def _is_used(wrapper: Site) -> bool:
    """Called, subclassed or handed on, and not just tested for."""
    around = takewhile(lambda each: not isinstance(each, tree.Stmt), wrapper.source.ancestors(wrapper.node))
    return not any(
        isinstance(each, tree.Compare)
        or (isinstance(each, tree.Call) and wrapper.at(each.func).code.refers_to("builtins.isinstance"))
        for each in around
    )

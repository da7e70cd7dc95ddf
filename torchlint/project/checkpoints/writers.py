"""The saves that may have written the file which a `torch.load` reads."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from torchlint.flow.events import Site
from torchlint.library.facts.unseen_code import chooses_devices
from torchlint.project.checkpoints.contents import is_free_of_gpus
from torchlint.project.checkpoints.paths import BRING_FILES, WILDCARD, Path, paths_at
from torchlint.project.index import Project
from torchlint.project.placement.loaders import dataset_around
from torchlint.project.slicing.backward import Slicer, local_slicer_of, slicer_of
from torchlint.project.slicing.flows import ANY, Flow, access_path, argument, outermost_access
from torchlint.source import tree
from torchlint.source.parsing import Source, per_source
from torchlint.source.references import Code, calls_to, dotted_names
from torchlint.source.testing import is_a_test, is_a_test_module
from torchlint.source.uses import later_reads

_COPIES = (*BRING_FILES, "os.replace", "os.rename", "os.symlink", "shutil.move", "shutil.copyfile")
_COLLECTIVES = ("all_gather", "broadcast", "gather", "recv", "barrier")


class Save(NamedTuple):
    call: Site
    saved: Site
    path: Site


@per_source
def _saves_in(source: Source) -> list[Save]:
    given = ((each, argument(each, 0, "obj"), argument(each, 1, "f")) for each in calls_to(source, "torch.save"))
    return [
        Save(*(Site(source, each) for each in (call, saved, path))) for call, saved, path in given if saved and path
    ]


def cannot_fail(project: Project, load: Site, path: Site) -> bool:
    """Whether this run wrote the file, or all who write it use no GPU. A dataset needs no known writer."""
    slicer = slicer_of(project)
    slicer.begin_question()
    nearby = paths_at(local_slicer_of(project), path)
    if _is_written_here(project, load, nearby):
        return True
    is_fresh = not _brings_files(slicer, _function(load))
    if is_fresh and nearby and all(_is_in_the_folder_of_its_maker(slicer, load, each) for each in nearby):
        return True
    # What a test gives to other code says nothing of that code's users.
    paths = [each for each in paths_at(slicer, path) if is_a_test_module(load.source) or not each.is_a_tests] or nearby
    open_paths = [each for each in paths if not (is_fresh and _is_made_on_the_spot(project, load, each))]
    if paths and not open_paths:
        return slicer.has_steps
    writers = [_writers(project, load, each) for each in open_paths]
    saves = dict.fromkeys(each.saved for found in writers for each in found)
    if _reads_samples(slicer, load):
        return all(not chooses_devices(Code.of(each.source)) or _is_free(slicer, each, load) for each in saves)
    return bool(writers) and all(writers) and all(_is_free(slicer, each, load) for each in saves)


def _brings_files(slicer: Slicer, function: Site) -> bool:
    """From anywhere but a temporary folder."""
    calls = (function.source.parents[use] for each in BRING_FILES for use in function.code.references(each))
    taken = (argument(each, 0) if isinstance(each, tree.Call) else None for each in calls)
    return any(not each or not all(own.is_temporary for own in paths_at(slicer, function.at(each))) for each in taken)


def _reads_samples(slicer: Slicer, load: Site) -> bool:
    """A dataset that minds no device believes that its data is on the CPU, where a loader's workers need it."""
    classes = dataset_around(slicer, load)
    return bool(classes) and not any(each.code.calls("cpu", "load_state_dict") for each in classes)


def _is_free(slicer: Slicer, saved: Site, load: Site) -> bool:
    slicer.begin_question()
    return is_free_of_gpus(slicer, saved, load) and slicer.has_steps


def _function(site: Site) -> Site:
    return site.at(site.source.scope(site.node))


def _is_written_here(project: Project, load: Site, paths: list[Path]) -> bool:
    """By the same function: into a buffer, on another rank that is in it too, or on an earlier call of a method."""
    function = _function(load)
    saves = [each for each in _saves_in(load.source) if _function(each.call) == function]
    written = [path for each in saves for path in paths_at(local_slicer_of(project), each.path)]
    if not (paths and written) or _may_be_missing(load):
        return False
    if all(each.is_a_buffer for each in paths):
        return any(each.is_a_buffer for each in written)
    if _exchanges_data(function):
        return all(each.is_temporary or each.is_a_buffer or each.name for each in paths) and _names(paths) <= _names(
            written
        )
    is_a_method = isinstance(function.source.parents.get(function.node), tree.ClassDef)
    is_kept = all(any(step.field_name for flow, _ in each.pieces for step in flow.route()) for each in paths)
    is_the_same = {each.identity for each in paths} <= {each.identity for each in written}
    return is_a_method and is_kept and is_the_same and any(each.call.node.end <= load.node.start for each in saves)


def _names(paths: list[Path]) -> set[str | None]:
    return {each.name for each in paths}


def _exchanges_data(function: Site) -> bool:
    """It waits for the other ranks, and trains nothing whose checkpoint a later run would resume from."""
    code = function.code
    waits = code.refers_to(*(f"torch.distributed.{each}" for each in _COLLECTIVES))
    return waits and isinstance(function.node, tree.FunctionDef) and not code.calls("state_dict", "load_state_dict")


def _may_be_missing(load: Site) -> bool:
    """Code that asks whether the file is there expects one from an earlier run."""
    return any(
        each.refers_to("os.path.exists", "os.path.isfile") or each.calls("exists", "is_file") for each in load.tests
    )


def _is_made_on_the_spot(project: Project, load: Site, path: Path) -> bool:
    if path.is_temporary or path.is_saved_by_a_trainer:
        return True
    if not is_a_test_module(load.source):
        return False
    own = (each for save in _saves_in(load.source) for each in paths_at(local_slicer_of(project), save.path))
    is_its_own = any((path.name and each.name == path.name) or each.identity == path.identity for each in own)
    return is_its_own or _was_given_out(load, path)


def _is_in_the_folder_of_its_maker(slicer: Slicer, load: Site, path: Path) -> bool:
    """Whether a test gets the path from code to which it has given a temporary folder."""
    makers = (flow.site for flow, _ in path.pieces if isinstance(flow.node, tree.Call))
    given = (call.at(each.value) for call in makers for each in call.node.walk() if isinstance(each, tree.Argument))
    return is_a_test_module(load.source) and any(own.is_temporary for each in given for own in paths_at(slicer, each))


def _was_given_out(load: Site, path: Path) -> bool:
    """Whether a test has earlier handed the file's folder to other code, which is there to fill it."""
    source, test = _function(load)
    steps = (step.site for flow, _ in path.pieces for step in flow.route())
    folders = {each.text for each in steps if isinstance(each.node, tree.Attribute)}
    earlier = (each for each in test.walk() if each.end <= load.node.start and is_a_test(source, test))
    calls = (each for each in earlier if isinstance(each, tree.Call) and not dotted_names(source, each.func))
    return any(source.text(given.value) in folders for call in calls for given in call.arguments)


def _writers(project: Project, load: Site, path: Path) -> list[Save]:
    """Those with the same path or the same name. Failing that, those beside it that write what it reads."""
    slicer, name = slicer_of(project), path.name
    word = max(name.split(WILDCARD), key=len) if name else path.folder
    files = [each for each in project.holding(word) if word in each.document.text] if word else []
    if name and any(_is_copied_to(project, each, name) for each in files):
        return []
    sources = dict.fromkeys([load.source, *files, *(flow.source for flow, _ in path.pieces)])
    found, possible = [], []
    for save in (each for source in sources for each in _saves_in(source)):
        slicer.begin_question()
        theirs = paths_at(slicer, save.path)
        is_named_alike = any(each.name == name if name else each.ending == path.ending for each in theirs)
        if (word and is_named_alike) or any(each.identity == path.identity for each in theirs):
            found.append(save)
        elif name and any(each.may_be_named(name) for each in theirs):
            possible.append(save)
    if found or name:
        return [*found, *possible] if found else []
    return list(_counterparts(project, load, path))


def _is_copied_to(project: Project, source: Source, name: str | None) -> bool:
    """Whether a file gets this name by a copy, a rename or a download, and not by `torch.save`."""
    calls = (source.statement(use) for each in _COPIES for use in Code.of(source).references(each))
    given = (Site(source, each.value) for call in calls for each in call.walk() if isinstance(each, tree.Argument))
    return any(path.name == name for each in given for path in paths_at(local_slicer_of(project), each))


def _counterparts(project: Project, load: Site, path: Path) -> Iterator[Save]:
    """The saves in its file that write each key that it reads, or that fill a buffer where it reads one."""
    keys, slicer = _keys_read(load), local_slicer_of(project)
    for save in _saves_in(load.source):
        if path.is_a_buffer:
            yield from [save] if any(each.is_a_buffer for each in paths_at(slicer, save.path)) else ()
        elif keys and keys <= _keys_written(slicer, save.saved):
            yield save


def _keys_read(load: Site) -> set[object]:
    match load.parent.node:
        case tree.Assign([tree.Name(name)]) as assignment:
            reads = later_reads(load.source, assignment, name) or []
            parts = (access_path(outermost_access(load.source, each))[1] for each in reads)
            return {each[0] for each in parts if each and isinstance(each[0], str)}
    return set()


def _keys_written(slicer: Slicer, saved: Site) -> set[object]:
    found: set[object] = set()
    for flow, library in slicer.origins(Flow(saved)):
        match flow.node:
            case tree.DictDisplay(keys):
                found.update(getattr(each, "value", ANY) for each in keys if isinstance(each, tree.Constant))
            case tree.Call(_, arguments) if library == "builtins.dict":
                found.update(each.keyword for each in arguments)
    return found

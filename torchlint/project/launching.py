"""How the project starts its processes, and whether they can be on several machines."""

from __future__ import annotations

import re

from torchlint.project.index import Project
from torchlint.source import tree
from torchlint.source.parsing import Source
from torchlint.source.references import calls_to, visible_bindings
from torchlint.source.uses import nodes_of

LOOPBACK = re.compile(r"(tcp://)?(localhost|127\.0\.0\.1)")


def runs_on_one_machine(project: Project) -> bool:
    """A file that starts a process group decides that for itself. For any other, all that start one must agree."""
    if _group_starts(project.checked):
        return _is_for_one_machine(project.checked)
    starters = [each for each in project.holding("init_process_group") if _group_starts(each)]
    return bool(starters) and all(map(_is_for_one_machine, starters))


def _group_starts(source: Source) -> list[tree.Call]:
    return calls_to(source, "torch.distributed.init_process_group")


def _is_for_one_machine(source: Source) -> bool:
    return any(map(_sets_a_loopback_address, nodes_of(source, tree.Assign))) or all(
        _meets_on_loopback(each) or _takes_its_rank_from_spawn(source, each) for each in _group_starts(source)
    )


def _sets_a_loopback_address(statement: tree.Assign) -> bool:
    match statement:
        case tree.Assign([tree.Subscript(_, tree.Constant("MASTER_ADDR"))], _, tree.Constant(str(address))):
            return bool(LOOPBACK.match(address))
    return False


def _meets_on_loopback(start: tree.Call) -> bool:
    match next((each.value for each in start.arguments if each.keyword == "init_method"), None):
        case tree.Constant(str(address)) | tree.FString([str(address), *_]):
            return bool(LOOPBACK.match(address))
    return False


def _takes_its_rank_from_spawn(source: Source, start: tree.Call) -> bool:
    """`spawn` numbers this machine's processes from 0, so as a rank that number serves on no other."""
    rank = next((each.value for each in start.arguments if each.keyword == "rank"), None)
    spawned = (call.arguments[0].value for call in calls_to(source, "torch.multiprocessing.spawn") if call.arguments)
    functions = (each for name in spawned if isinstance(name, tree.Name) for each in visible_bindings(source, name))
    indexes = [each.parameters[0] for each in functions if isinstance(each, tree.FunctionDef) and each.parameters]
    return isinstance(rank, tree.Name) and any([*visible_bindings(source, rank)] == [each] for each in indexes)

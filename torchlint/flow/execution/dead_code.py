"""Reads the code that no path reached.

A branch behind `RESUME = False` is a setting that people edit. Its events are marked as dead code, so that only rules
which need no facts report them.
"""

from __future__ import annotations

from torchlint.flow.logic import NEVER
from torchlint.flow.machine import Machine
from torchlint.flow.scopes import Frame, Scope
from torchlint.source import tree

_CALLS_BINDS_OR_DEFINES = {tree.Call, tree.Import, tree.ImportFrom, tree.Assign, tree.FunctionDef, tree.ClassDef}
_HAVE_NO_CODE_TO_READ = {tree.Name, tree.Constant, tree.FunctionDef, tree.ClassDef}


def read_dead_code(m: Machine, scope: Scope, body: list[tree.Stmt]) -> None:
    mark, saved = len(m.journal), (m.frame, m.path, m.excluded)
    m.frame, m.in_dead_code = Frame(scope, step_limit=0), True
    path = NEVER
    pending: list[tree.Node] = list(reversed(body))
    try:
        while pending:
            node = pending.pop()
            if type(node) in _CALLS_BINDS_OR_DEFINES and node not in m.visited:
                m.path = path = m.logic.atom() if path == NEVER else path
                if isinstance(node, tree.Call):
                    m.evaluate(node)
                elif isinstance(node, tree.Stmt):
                    m.execute([node])
            if type(node) not in _HAVE_NO_CODE_TO_READ:
                pending += reversed(node.children())
    finally:
        m.undo(mark)
        m.frame, m.path, m.excluded = saved
        m.in_dead_code = False

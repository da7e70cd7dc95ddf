"""Whether a program may catch an error and carry on. Then a fix that ends the error changes a run that worked."""

from __future__ import annotations

import builtins
import re
from collections.abc import Callable
from itertools import pairwise
from typing import Literal, NamedTuple

from torchlint.fixes.safety.program import Program, enclosing_function, is_called
from torchlint.flow.events import Site
from torchlint.project.variables import is_only_run_as_a_script, is_stored_to
from torchlint.source import tree
from torchlint.source.parsing import Source
from torchlint.source.uses import nodes_of

_CONTEXTS_THAT_RAISE = re.compile(
    r"(torch|tempfile|io|gzip|zipfile|tarfile|tqdm|accelerate|warnings)\..*|builtins\.open"
    r"|contextlib\.(nullcontext|closing|redirect_\w+)"
)
_ENDS_THE_PROGRAM = ("sys.exit", "builtins.exit", "builtins.quit")
# These are given a function or a class, and let its errors through.
_LET_ERRORS_THROUGH = re.compile(
    r"torch\.multiprocessing\.spawn|fire\.Fire|typer\.run|absl\.app\.run|builtins\.(super|isinstance|issubclass)"
)
_RUN_NO_PROJECT_CODE = re.compile(r"(os|json|shutil)\..*|builtins\.(open|print|int|float)")
_TAKE_THE_ITEMS = re.compile(r"builtins\.(list|tuple|set|dict|sorted|sum|min|max|any|all|next)")

_Errors = tuple[type[Exception], ...]
_Finder = Callable[[Program, Source, _Errors], list[Site]]


def may_be_caught(program: Program, site: Site, *errors: type[Exception]) -> bool:
    """By the code around the site, or around any call in the project that leads to it."""
    if _is_guarded(program, site, errors):
        return True
    unit = _unit_of(program, site)
    return unit is not None and program.once(_Callers, program, errors).have_a_guard(unit)


class _Unit(NamedTuple):
    """Code that runs when other code asks for it: a file, a function, or the lazy part of a generator expression."""

    site: Site
    runs_by: Literal["import", "name", "any call", "any read", "unseen code"]


class _Callers:
    """Keeps its answers, since the findings of a file share most of their callers."""

    def __init__(self, program: Program, errors: _Errors) -> None:
        self._program = program
        self._errors = errors
        self._answers: dict[_Unit, bool] = {}

    def have_a_guard(self, start: _Unit) -> bool:
        if start not in self._answers:
            self._answers[start] = self._search(start)
        return self._answers[start]

    def _search(self, start: _Unit) -> bool:
        program, met = self._program, {start}
        for unit in (pending := [start]):
            outer = program.once(_unguarded_callers, program, unit, self._errors)
            if outer is None or any(map(self._answers.get, outer)):
                return True
            new = [each for each in outer if each not in met and each not in self._answers]
            met.update(new)
            pending += new
        self._answers |= dict.fromkeys(met, False)
        return False


def _unguarded_callers(program: Program, unit: _Unit, errors: _Errors) -> list[_Unit] | None:
    """None if one of them may catch the error."""
    causes = _causes(program, unit, errors)
    if causes is None or any(_is_guarded(program, each, errors) for each in causes):
        return None
    return list(dict.fromkeys(outer for each in causes if (outer := _unit_of(program, each))))


def _unit_of(program: Program, site: Site) -> _Unit | None:
    """None for what only the start of a script runs. Code that is run from the same places is one unit."""
    file, function = site.at(site.source.module), enclosing_function(site)
    if _waits_in_a_generator(program, site):
        return _Unit(file, "any read")
    if function is None:
        return None if is_only_run_as_a_script(*site) else _Unit(file, "import")
    assert isinstance(function.node, tree.FunctionDef)
    if isinstance(function.parent.node, tree.Lambda) or program.has_an_opaque_decorator(function):
        return _Unit(file, "unseen code")
    if program.is_called_implicitly(function):
        needs_a_call = function.node.name in ("forward", "__call__") and not function.node.is_generator
        return _Unit(file, "any call" if needs_a_call else "any read")
    return _Unit(program.namesake(function), "name")


def _waits_in_a_generator(program: Program, site: Site) -> bool:
    """A generator expression runs where its items are taken, which may be far from where it is written."""
    around = (site.at(each) for each in site.source.ancestors(site.node))
    generators = (
        each for each in around if isinstance(each.node, tree.Comprehension) and each.node.kind == "generator"
    )
    return not all(_is_used_up(program, each) for each in generators)


def _is_used_up(program: Program, generator: Site) -> bool:
    parent = generator.parent
    if isinstance(parent.node, tree.Argument) and isinstance(parent.parent.node, tree.Call):
        return bool(parent.node.star or _TAKE_THE_ITEMS.fullmatch(program.callee(parent.parent)))
    return isinstance(parent.node, tree.For | tree.Starred)


def _causes(program: Program, unit: _Unit, errors: _Errors) -> list[Site] | None:
    """The places that may run it. None if code that isn't seen may."""
    source, node = unit.site
    match unit.runs_by:
        case "import":
            return _imports_of(program, source)
        case "any call" | "any read":
            return _guarded(program, source, errors, _guarded_calls if unit.runs_by == "any call" else _guarded_reads)
    references = program.references(unit.site) if unit.runs_by == "name" else None
    if references is None:
        return None
    assert isinstance(node, tree.FunctionDef)
    others = [each for each in references if not is_called(each) and not _lets_errors_through(program, each)]
    if node.name == "__init__" and others:  # a subclass, or a table of classes
        return _guarded(program, source, errors, _guarded_calls)
    return None if others else references


def _imports_of(program: Program, source: Source) -> list[Site] | None:
    name = source.path.parent.name if source.path.stem == "__init__" else source.path.stem
    importers = program.project.importers(source, name)
    if importers is None:
        return None
    return [
        Site(other, statement)
        for other in importers
        for statement in program.variables(other).imports
        if name in re.split(r"\W+", other.text(statement))
    ]


def _guarded(program: Program, source: Source, errors: _Errors, find: _Finder) -> list[Site] | None:
    """For a function that code may reach without naming it."""
    sources = program.around(source)
    if sources is None:
        return None
    return [site for each in sources for site in program.once(find, program, each, errors)]


def _guarded_reads(program: Program, source: Source, errors: _Errors) -> list[Site]:
    """A loop, an operator or an attribute runs a generator, a special method or a property, with no call in sight."""
    names = (Site(source, each) for each in nodes_of(source, tree.Name) if not is_stored_to(source, each))
    reads = [each for each in names if not program.library_name(each) and _is_guarded(program, each, errors)]
    return [*reads, *program.once(_guarded_calls, program, source, errors)]


def _guarded_calls(program: Program, source: Source, errors: _Errors) -> list[Site]:
    calls = (Site(source, each) for each in nodes_of(source, tree.Call))
    return [each for each in calls if not _stays_in_a_library(program, each) and _is_guarded(program, each, errors)]


def _stays_in_a_library(program: Program, call: Site) -> bool:
    assert isinstance(call.node, tree.Call)
    return bool(_RUN_NO_PROJECT_CODE.fullmatch(program.library_name(call.at(call.node.func)) or ""))


def _lets_errors_through(program: Program, reference: Site) -> bool:
    argument = reference.parent
    if not isinstance(argument.node, tree.Argument) or not isinstance(call := argument.parent.node, tree.Call):
        return False
    return bool(_LET_ERRORS_THROUGH.fullmatch(program.library_name(reference.at(call.func)) or ""))


def _is_guarded(program: Program, site: Site, errors: _Errors) -> bool:
    for child, node in pairwise(site.source.ancestors(site.node)):
        match node:
            case tree.FunctionDef() if isinstance(child, tree.Stmt):
                return False
            case tree.Try(body, handlers, _, final):
                if any(map(_jumps, final)):
                    return True
                if child in body and any(_recovers(program, site.at(each), errors) for each in handlers):
                    return True
            case tree.With(items):
                entered = (each for each in items if each.end <= child.start)
                if any(_may_swallow(program, site.at(each.manager)) for each in entered):
                    return True
    return False


def _recovers(program: Program, handler: Site, errors: _Errors) -> bool:
    assert isinstance(handler.node, tree.Handler)
    written, body = handler.node.type, handler.node.body
    kinds = written.items if isinstance(written, tree.Display) else [written]
    if not any(each is None or _may_be_a_base(program.library_name(handler.at(each)), errors) for each in kinds):
        return False
    match body[-1]:
        case tree.Raise([]):
            return any(map(_jumps, body))
        case tree.ExprStmt(tree.Call(func, [tree.Argument(tree.Constant(status))])) if status:
            return program.library_name(handler.at(func)) not in _ENDS_THE_PROGRAM or any(map(_jumps, body))
    return True


def _may_be_a_base(name: str | None, errors: _Errors) -> bool:
    """A class of the project or of a library is no base of a builtin error, but a variable may hold anything."""
    kind = getattr(builtins, name.removeprefix("builtins."), None) if name else BaseException
    return isinstance(kind, type) and any(issubclass(each, kind) or issubclass(kind, each) for each in errors)


def _may_swallow(program: Program, manager: Site) -> bool:
    callee = manager.at(manager.node.func) if isinstance(manager.node, tree.Call) else manager
    return not _CONTEXTS_THAT_RAISE.fullmatch(program.library_name(callee) or "")


def _jumps(statement: tree.Stmt) -> bool:
    return any(isinstance(each, tree.Return | tree.Jump) for each in statement.walk())

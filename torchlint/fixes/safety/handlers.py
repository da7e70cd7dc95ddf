"""Whether a program may catch an error and carry on. Then a fix that ends the error changes a run that worked."""

from __future__ import annotations

import builtins
import re
from collections.abc import Callable
from itertools import pairwise

from torchlint.fixes.safety.program import Program, enclosing_function, is_called
from torchlint.fixes.safety.variables import is_only_run_as_a_script, is_stored_to
from torchlint.flow.events import Site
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

_Errors = tuple[type[Exception], ...]
_Finder = Callable[[Program, Source, _Errors], list[Site]]


def may_be_caught(program: Program, site: Site, *errors: type[Exception]) -> bool:
    """By the code around the site, or around any call in the project that leads to it."""
    if _is_guarded(program, site, errors):
        return True
    function = enclosing_function(site)
    if function is None and is_only_run_as_a_script(*site):
        return False
    return program.once(_is_reached_from_a_guard, program, function or site.at(site.source.module), errors)


def _is_reached_from_a_guard(program: Program, start: Site, errors: _Errors) -> bool:
    for definition in (pending := [start]):
        causes = _causes(program, definition, errors)
        if causes is None or any(_is_guarded(program, each, errors) for each in causes):
            return True
        for cause in causes:
            outer = enclosing_function(cause)
            outer = outer or (None if is_only_run_as_a_script(*cause) else cause.at(cause.source.module))
            if outer and outer not in pending:
                pending.append(outer)
    return False


def _causes(program: Program, definition: Site, errors: _Errors) -> list[Site] | None:
    """The places that may run a file or a function. None if code that isn't seen may."""
    if isinstance(definition.node, tree.Module):
        return _imports_of(program, definition.source)
    assert isinstance(definition.node, tree.FunctionDef)
    if isinstance(definition.parent.node, tree.Lambda) or program.has_an_opaque_decorator(definition):
        return None
    if program.is_called_implicitly(definition):
        needs_a_call = definition.node.name in ("forward", "__call__") and not definition.node.is_generator
        return _guarded(program, definition.source, errors, _guarded_calls if needs_a_call else _guarded_reads)
    references = program.references(definition)
    if references is None:
        return None
    others = [each for each in references if not is_called(each) and not _lets_errors_through(program, each)]
    if definition.node.name == "__init__" and others:  # a subclass, or a table of classes
        return _guarded(program, definition.source, errors, _guarded_calls)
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

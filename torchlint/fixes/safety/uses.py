"""Follows a value through variables, attributes, arguments and returns, to the places that use it."""

from __future__ import annotations

import re
from collections.abc import Callable

from torchlint.fixes.safety.program import Program, enclosing_function
from torchlint.flow.events import Site
from torchlint.flow.imports.modules import ProjectModule
from torchlint.flow.values.classes import Class, Instance, Super
from torchlint.flow.values.functions import Function
from torchlint.source import tree
from torchlint.source.parsing import Source
from torchlint.source.uses import is_discarded

_MAX_USES = 400
_QUIET_BASE = re.compile(r"(torch|transformers|lightning|pytorch_lightning|abc)\.")


def all_uses(program: Program, sites: list[Site] | None, is_harmless: Callable[[Site], bool]) -> bool:
    """Whether the values of these expressions end up only where they are tested, dropped, or used harmlessly."""
    pending = list(sites or ())
    met = set(pending)
    is_proven = sites is not None
    for site in pending:  # to the end, so that `is_harmless` is shown every use
        if _is_only_tested(site) or is_harmless(site):
            continue
        onward = _handed_on(program, site) if len(met) <= _MAX_USES else None
        is_proven &= onward is not None
        pending += (each for each in onward or () if each not in met)
        met.update(onward or ())
    return is_proven


def _is_only_tested(site: Site) -> bool:
    match site.parent.node:
        case tree.If(test) | tree.While(test) | tree.IfExp(_, test) | tree.Assert(test):
            return test is site.node
        case tree.Unary("not"):
            return True
        case tree.Compare(operands, ["is" | "is not"]):
            return any(isinstance(each, tree.Constant) for each in operands)
    return is_discarded(*site)


def _handed_on(program: Program, site: Site) -> list[Site] | None:
    """The expressions that get this one's value next. None where it goes out of sight."""
    parent = site.parent
    match parent.node:
        case tree.IfExp() | tree.BoolOp():
            return [parent]
        case tree.Assign(targets, _, value) if value is site.node:
            return _joined([_reads_of(program, parent, each) for each in targets])
        case tree.Return():
            function = enclosing_function(parent)
            return (function and program.call_sites(function)) or None
        case tree.Argument(star="") if isinstance(parent.parent.node, tree.Call):
            return _parameter_reads(program, parent)
    return None


def _reads_of(program: Program, assignment: Site, target: tree.Expr) -> list[Site] | None:
    source = assignment.source
    if isinstance(target, tree.Attribute):
        if not _is_only_read_by_name(program, assignment.at(target.value)):
            return None
        return program.attributes(source, target.name) or None  # with no read here, a base class has them
    if not isinstance(target, tree.Name):
        return None
    return program.reads(assignment, target.id, program.variables(source).reads_after(assignment.node, target.id))


def _is_only_read_by_name(program: Program, owner: Site) -> bool:
    """Whether nothing goes through all of an object's attributes, as `vars` does, and the `repr` of a dataclass."""
    owners = program.ever(owner)
    if not owners or not all(_shows_no_attributes(each.ancestry) for each in owners):
        return False
    listed = program.once(_listed_objects, program, owner.source)
    return listed is not None and not any(each.ancestry[0].syntax in listed for each in owners)


def _shows_no_attributes(ancestry: list[Class]) -> bool:
    if not ancestry or any(each.has_unknown_base or each.syntax.decorators for each in ancestry):
        return False
    return all(map(_QUIET_BASE.match, ancestry[0].external_bases))


def _listed_objects(program: Program, source: Source) -> set[tree.ClassDef] | None:
    """The classes of the objects whose `__dict__` is taken."""
    members, callers = program.attributes(source, "__dict__"), program.around(source, "vars")
    if members is None or callers is None:
        return None
    objects = [each.at(each.node.value) for each in members if isinstance(each.node, tree.Attribute)]
    for other in callers:
        calls = (other.parents[each] for each in program.variables(other).named("vars"))
        objects += (Site(other, each.value) for call in calls if isinstance(call, tree.Call) for each in call.arguments)
    return {cls.syntax for each in objects for seen in program.ever(each) for cls in seen.ancestry}


def _parameter_reads(program: Program, argument: Site) -> list[Site] | None:
    call, node = argument.parent.node, argument.node
    assert isinstance(call, tree.Call) and isinstance(node, tree.Argument)
    is_a_method = isinstance(call.func, tree.Attribute)
    evaluated = argument.at(call.func.value if isinstance(call.func, tree.Attribute) else call.func)
    callees = program.observations(argument.source).callees.get(call)
    if not callees or any(each.star == "*" for each in call.arguments):
        return None
    kinds = (Instance, Super, ProjectModule) if is_a_method else (Function, Class)
    known = {id(each.value) for each in program.ever(evaluated) if isinstance(each.value, kinds)}
    if not program.always(evaluated, lambda each: id(each.value) in known):
        return None
    found: list[list[Site] | None] = []
    for callee in callees:
        variables, syntax = program.variables(callee.site.source), callee.syntax
        if syntax.decorators or variables.has_hidden_reads:
            return None
        if callee.owner and not is_a_method and syntax.name != "__init__":  # it may or may not be bound
            return None
        position = call.arguments.index(node) + bool(callee.owner)
        named = [each for each in syntax.parameters if each.name == node.keyword]
        parameter = next(iter(named if node.keyword else syntax.parameters[position:]), None)
        if parameter is None or any(each.kind in ("*", "**") for each in syntax.parameters):
            return None
        found.append([*map(callee.site.at, variables.reads(syntax, parameter.name))])
    return _joined(found)


def _joined(lists: list[list[Site] | None]) -> list[Site] | None:
    return None if None in lists else [site for each in lists for site in each or ()]

"""Hoists a model's move above the statement that builds its optimizer."""

from __future__ import annotations

from torchlint.detectors.big_models.moves import ModelConverted
from torchlint.fixes.conversions import only_converts
from torchlint.fixes.patch import Patch, Splice, indentation, span_of_lines, whole_lines
from torchlint.fixes.safety.handlers import may_be_caught
from torchlint.fixes.safety.program import Program
from torchlint.fixes.safety.reordering import commutes
from torchlint.flow.events import Site
from torchlint.source import tree
from torchlint.source.parsing import Source
from torchlint.source.uses import bindings

# What a model's move may be hoisted past, and what it may not.
_SAME_ON_ANY_DEVICE = ("parameters", "named_parameters", "load_state_dict", "train", "eval", "requires_grad_")
_CHOOSE_THE_DEVICE = ("set_device", "init_process_group")


def hoist_move(move: Site, optimizer: Site, program: Program, is_stranded: bool = False) -> Patch | None:
    """A device that is chosen between the two is hoisted too. `is_stranded` says that a step fails as it stands."""
    source, model, statement = move.source, move.receiver, only_converts(move)
    if optimizer.source is not source or model is None or statement is None:
        return None
    parent = source.parents[statement]
    if isinstance(parent, tree.If) and parent.body == [statement] and not parent.orelse:
        statement = parent  # `if use_cuda: model.cuda()`
    block = source.block(statement)
    first = next((each for each in source.ancestors(optimizer.node) if each in block), None)
    if not isinstance(first, tree.Stmt) or first.start >= statement.start:
        return None
    hoisted, skipped = _with_dependencies(source, block[block.index(first) : block.index(statement)], statement)
    if first in hoisted or any(indentation(move.at(each)) is None for each in (first, *hoisted)):
        return None
    if any(_is_in_the_way(source, node, model, hoisted) for each in skipped for node in each.walk()):
        return None
    text = "".join(source.document.text[slice(*span_of_lines(move.at(each)))] + "\n" for each in hoisted)
    above = _above_its_comments(source, first)
    removals = _merged([whole_lines(move.at(each)) for each in hoisted])
    is_safe = (
        len(hoisted) == 1
        and not any(each.conversion.dtype for each in program.analysis.events_at(move.node, ModelConverted))
        and commutes(program, move, statement, skipped, is_stranded)
        and not may_be_caught(program, move, Exception)
    )
    return Patch(
        "safe" if is_safe else "unsafe",
        "Move the model before the optimizer is created",
        [Splice(source, above, above, text), *(Splice(source, start, end, "") for start, end in removals)],
    )


def _with_dependencies(
    source: Source, between: list[tree.Stmt], move: tree.Stmt
) -> tuple[list[tree.Stmt], list[tree.Stmt]]:
    hoisted, skipped = [move], []
    for statement in reversed(between):
        if isinstance(statement, tree.Assign) and _assigned(source, statement) & _mentioned(source, hoisted):
            hoisted.insert(0, statement)
        else:
            skipped.append(statement)
    return hoisted, skipped


def _mentioned(source: Source, statements: list[tree.Stmt]) -> set[str]:
    return {source.text(n) for each in statements for n in each.walk() if isinstance(n, tree.Name | tree.Attribute)}


def _assigned(source: Source, node: tree.Node) -> set[str]:
    targets = (
        node.targets if isinstance(node, tree.Assign) else [node.target] if isinstance(node, tree.AugAssign) else []
    )
    attributes = {source.text(each) for target in targets for each in target.walk() if isinstance(each, tree.Attribute)}
    return attributes | {name for name, _ in bindings(node)}


def _is_in_the_way(source: Source, node: tree.Node, model: Site, hoisted: list[tree.Stmt]) -> bool:
    """Whether code that would now run after the move changes what the move means, or minds where the model is."""
    if isinstance(node, tree.Import) or (isinstance(node, tree.Constant) and "VISIBLE_DEVICES" in str(node.value)):
        return True
    if isinstance(node, tree.Stmt) and _assigned(source, node) & _mentioned(source, hoisted):
        return True
    if isinstance(node, tree.Name) and any(node.id in _assigned(source, each) for each in hoisted[:-1]):
        return True
    if isinstance(node, tree.Call) and isinstance(node.func, tree.Attribute | tree.Name):
        name = node.func.name if isinstance(node.func, tree.Attribute) else node.func.id
        if name in _CHOOSE_THE_DEVICE:
            return True
    if not isinstance(node, tree.Name | tree.Attribute) or source.text(node) != model.text:
        return False
    while isinstance(parent := source.parents[node], tree.Attribute):
        node = parent
    return not (isinstance(node, tree.Attribute) and node.name in _SAME_ON_ANY_DEVICE)


def _above_its_comments(source: Source, statement: tree.Stmt) -> int:
    document = source.document
    comments = {
        document.line_start(at)
        for at, _ in source.module.comments
        if not document.text[document.line_start(at) : at].strip()
    }
    start, top = document.line_start(statement.start), document.cell_at(statement.start).start
    while start > top and document.line_start(start - 1) in comments:
        start = document.line_start(start - 1)
    return start


def _merged(spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
    merged = spans[:1]
    for start, end in spans[1:]:
        if start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], end)
        else:
            merged.append((start, end))
    return merged

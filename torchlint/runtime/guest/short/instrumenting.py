"""Rewrites a module's syntax tree so that its loops and conditions call the probes. Tracing would be far slower."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Iterator
from typing import Any

from .. import frames
from .arithmetic import inputs_of
from .branches import Branch, Condition, Operand

PROBES = "__torchlint__"

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_JUMPS = (ast.Pass, ast.Break, ast.Continue)


def _probe(method: str, *arguments: Any) -> ast.Call:
    function = ast.Attribute(ast.Name(PROBES, ast.Load()), method, ast.Load())
    return ast.Call(function, [each if isinstance(each, ast.expr) else ast.Constant(each) for each in arguments], [])


def _placed(new: Any, old: ast.AST) -> Any:
    return ast.fix_missing_locations(ast.copy_location(new, old))


def _is_preamble(statement: ast.stmt) -> bool:
    """Nothing may stand before a docstring or a `from __future__`."""
    is_text = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    return is_text or (isinstance(statement, ast.ImportFrom) and statement.module == "__future__")


def bind_probes(module: ast.Module) -> None:
    """From the builtins into the module, where pickling a function by value finds them."""
    start = next((i for i, statement in enumerate(module.body) if not _is_preamble(statement)), None)
    if start is not None:
        binding = ast.Assign([ast.Name(PROBES, ast.Store())], ast.Name(PROBES, ast.Load()))
        module.body.insert(start, _placed(binding, module.body[start]))


def mark(module: ast.AST, label: str, row: int) -> bool:
    """Puts a call before the innermost statement on a row, if there is one."""
    innermost = None
    for node in ast.walk(module):
        for block in (getattr(node, field, None) for field in ("body", "orelse", "finalbody")):
            for statement in block if isinstance(block, list) else ():
                if statement.lineno <= row <= (statement.end_lineno or 0):
                    innermost = block, statement
    if innermost is None or _is_preamble(innermost[1]):
        return False
    block, statement = innermost
    assert block is not None
    block.insert(block.index(statement), _placed(ast.Expr(_probe("reached", label)), statement))
    return True


class Instrumenter(ast.NodeTransformer):
    def __init__(self) -> None:
        self.conditions: list[Condition] = []
        self.operands: list[Operand] = []

    def instrument(self, module: ast.Module, filename: str, only: str) -> None:
        self._filename, self._only, self._function = filename, only, ""
        self._operand_numbers: dict[tuple[str, str], int] = {}
        self._loop_names: Counter[str] = Counter()
        self._inside: list[Branch] = []
        self._counters = _counters(module)
        self._compiled = _compiled_by_numba(module)
        self.visit(module)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        if node.name in self._compiled:
            return node
        outer = self._function, self._inside, self._counters
        self._function, self._inside, self._counters = f"{self._function}.{node.name}", [], _counters(node)
        inputs, count = inputs_of(node), len(self.conditions)
        self.generic_visit(node)
        for condition in self.conditions[count:] if inputs else ():
            condition.all_inputs = inputs
        self._function, self._inside, self._counters = outer
        return node

    def visit_AsyncFunctionDef(self, node: ast.AsyncFunctionDef) -> ast.AST:
        return node  # its loops interleave with others

    def visit_For(self, node: ast.For) -> ast.AST:
        name = self._name_of(node.target, node.body)
        self.generic_visit(node)
        if name:
            node.iter = _placed(_probe("passes", name, self._place(node), node.iter), node.iter)
        return node

    def visit_ListComp(self, node: ast.ListComp) -> ast.AST:
        first = node.generators[0]
        name = not first.is_async and self._name_of(first.target, [node.elt])
        self.generic_visit(node)
        if name:
            first.iter = _placed(_probe("passes", name, self._place(node), first.iter), first.iter)
        return node

    def visit_While(self, node: ast.While) -> Any:
        name = self._name_of(node.test, node.body)
        self.generic_visit(node)
        if not name:
            return node
        node.test = _placed(ast.BoolOp(ast.And(), [node.test, _probe("goes_on", name)]), node.test)
        return _placed(ast.With([ast.withitem(_probe("loop", name, self._place(node)))], [node]), node)

    def _name_of(self, header: ast.expr, body: list[Any]) -> str:
        """Empty for a loop that calls nothing, and for one that yields: its consumer's loop is the one to cut."""
        kinds = {type(each) for part in body for each in _own_nodes(part)}
        is_wanted = not self._only or self._function.endswith(f".{self._only}")
        if not is_wanted or ast.Call not in kinds or kinds & {ast.Yield, ast.YieldFrom, ast.Await}:
            return ""
        name = f"{self._filename} {self._function} {ast.dump(header)}"
        self._loop_names[name] += 1
        return f"{name} {self._loop_names[name]}"

    def _place(self, node: Any) -> str:
        return frames.shown(self._filename, node.lineno)

    def visit_If(self, node: ast.If) -> ast.AST:
        last = node.body[-1]
        skips_the_rest = isinstance(last, (ast.Continue, ast.Return))
        outcomes = {True: _does_work(node.body), False: skips_the_rest or _does_work(node.orelse)}
        leaves = any(isinstance(each, (ast.Break, ast.Return)) or _exit_status(each) is not None for each in node.body)
        wanted, outer = {outcome for outcome, counts in outcomes.items() if counts}, self._inside
        node.test, ways = self._watched(node.test, wanted, leaves, outer)
        for block, outcome in ((node.body, True), (node.orelse, False)):
            self._inside = [*outer, *ways[outcome]]
            block[:] = map(self.visit, list(block))
        self._inside = outer
        return node

    def visit_Assign(self, node: Any) -> Any:
        """A condition that is worked out ahead of its `if`, as `is_time_to_save = step % 100 == 0`."""
        self.generic_visit(node)
        if node.value and _is_comparison(node.value):
            node.value, _ = self._watched(node.value, {True}, False, self._inside, is_tested=False)
        return node

    visit_Return = visit_AnnAssign = visit_Assign

    def _watched(
        self, test: ast.expr, wanted: set[bool], leaves: bool, inside: list[Branch], is_tested: bool = True
    ) -> tuple[Any, dict[bool, list[Branch]]]:
        """Also gives the branches that lead to each outcome.

        Each part is a condition of its own, so that forcing `step % 10 == 0 and loader is not None` spares the None.
        """
        ways: dict[bool, list[Branch]] = {True: [], False: []}
        if isinstance(test, ast.BoolOp):
            goes_on = isinstance(test.op, ast.And)
            for i, part in enumerate(test.values):
                test.values[i], own = self._watched(part, wanted, leaves, inside + ways[goes_on], is_tested)
                ways = {goes_on: ways[goes_on] + own[goes_on], not goes_on: ways[not goes_on] or own[not goes_on]}
        elif isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
            test.operand, own = self._watched(test.operand, {not each for each in wanted}, leaves, inside)
            ways = {True: own[False], False: own[True]}
        elif wanted and not self._only and isinstance(test, (ast.Compare, ast.BinOp)):
            number, condition = len(self.conditions), Condition(self._place(test), set(wanted), leaves, inside)
            self.conditions.append(condition)
            self._watch_operands(test, number)
            outcome = ast.IfExp(test, ast.Constant(True), ast.Constant(False)) if is_tested else test
            return _placed(_probe("decided", number, outcome), test), {each: [(condition, each)] for each in ways}
        return test, ways

    def _watch_operands(self, node: ast.expr, condition: int) -> None:
        def watched(part: ast.expr) -> Any:
            if isinstance(part, ast.BinOp):
                self._watch_operands(part, condition)
            elif isinstance(part, (ast.Name, ast.Attribute, ast.Subscript, ast.Call)):
                number = self._operand_numbers.setdefault((self._function, _spelling(part)), len(self.operands))
                if number == len(self.operands):
                    self.operands.append(Operand(_spelling(part) in self._counters))
                return _placed(_probe("operand", condition, number, part), part)
            return part

        if isinstance(node, ast.BinOp):
            node.left, node.right = watched(node.left), watched(node.right)
        elif isinstance(node, ast.Compare) and not any(isinstance(op, (ast.Is, ast.IsNot)) for op in node.ops):
            node.left, *node.comparators = map(watched, (node.left, *node.comparators))


def _spelling(node: ast.AST) -> str:
    """The same whether it is read or assigned."""
    return ast.dump(node).replace("Store()", "Load()")


def _counters(scope: Any) -> set[str]:
    nodes = [node for statement in scope.body for node in _own_nodes(statement)]
    targets = [node.target for node in nodes if isinstance(node, (ast.For, ast.AugAssign))]
    return {_spelling(part) for target in targets for part in getattr(target, "elts", [target])}


def _own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    for child in ast.iter_child_nodes(node) if not isinstance(node, _FUNCTIONS) else ():
        yield from _own_nodes(child)


def _is_comparison(node: ast.expr) -> bool:
    if isinstance(node, ast.BoolOp):
        return any(map(_is_comparison, node.values))
    return isinstance(node, ast.Compare) or (isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not))


def _does_work(block: list[ast.stmt]) -> bool:
    """A branch that only jumps, or that gives up with an error, is none that a trial needs to take."""
    if not block or isinstance(block[-1], ast.Raise) or _exit_status(block[-1]):
        return False
    return not all(isinstance(each, _JUMPS) or (isinstance(each, ast.Return) and not each.value) for each in block)


def _exit_status(statement: ast.stmt) -> Any:
    """None if it is no call of `sys.exit` or `exit`."""
    call = statement.value if isinstance(statement, ast.Expr) else None
    if not isinstance(call, ast.Call) or getattr(call.func, "attr", getattr(call.func, "id", "")) != "exit":
        return None
    return (getattr(call.args[0], "value", 1) or 0) if call.args else 0


def _compiled_by_numba(module: ast.Module) -> set[str]:
    """The functions that are given to something from numba, which reads their bytecode and can't call a probe."""
    imported = {
        (alias.asname or alias.name).partition(".")[0]
        for node in ast.walk(module)
        if isinstance(node, (ast.Import, ast.ImportFrom))
        for alias in node.names
        if (getattr(node, "module", None) or alias.name).partition(".")[0] == "numba"
    }

    def is_numbas(node: ast.AST) -> bool:
        return any(isinstance(each, ast.Name) and each.id in imported for each in ast.walk(node))

    found = set()
    for node in ast.walk(module) if imported else ():
        if isinstance(node, ast.FunctionDef) and any(map(is_numbas, node.decorator_list)):
            found.add(node.name)
        elif isinstance(node, ast.Call) and is_numbas(node.func):
            found.update(each.id for each in node.args if isinstance(each, ast.Name))
    return found

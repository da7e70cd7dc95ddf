"""Evaluates expressions."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Sequence
from typing import TYPE_CHECKING, Any

from torchlint.flow.arguments import Call
from torchlint.flow.events import Site
from torchlint.flow.execution import builtins
from torchlint.flow.execution.targets import assign, iterate
from torchlint.flow.logic import ALWAYS, NEVER, Guard
from torchlint.flow.scopes import Scope
from torchlint.flow.values.base import ABSENT, NONE, UNKNOWN, Choice, Const, Elements, Value, certainty, is_none
from torchlint.flow.values.comparisons import compare
from torchlint.flow.values.containers import Seq, Slice, elements_of
from torchlint.flow.values.dicts import Dict, or_else
from torchlint.flow.values.external import External
from torchlint.flow.values.functions import Function
from torchlint.flow.values.text import Prefixed, fill, join, text_method
from torchlint.source import tree

if TYPE_CHECKING:
    from torchlint.flow.machine import Machine


def _name(m: Machine, node: tree.Name) -> Value:
    scope = m.frame.scope
    if owner := scope if node.id in scope.cells and not scope.redirected else scope.owner_of(node.id):
        value = owner.cells[node.id]
        return m.loaded(value) if value.is_deferred or type(value) is Choice else value
    if node.id in builtins.NAMES:
        return External(f"builtins.{node.id}")
    return m.importer.from_stars(m, scope.module, node.id) or m.external_symbol(f"<global>.{node.id}")


def _constant(m: Machine, node: tree.Constant) -> Value:
    if node not in m.constants:
        m.constants[node] = Const(node.value, m.site(node))
    return m.constants[node]


def _fstring(m: Machine, node: tree.FString) -> Value:
    pieces = [(Const(part), None) if isinstance(part, str) else (m.evaluate(part), m.site(part)) for part in node.parts]
    return join(m, pieces, m.site(node))


def _attribute(m: Machine, node: tree.Attribute) -> Value:
    owner = m.evaluate(node.value)
    if isinstance(owner, External) and m.frame.scope.source is m.source:
        m.library.names.name_used(m, f"{owner.name}.{node.name}", m.site(node))
    m.attribute_read = node
    return builtins.attributes_as_dict(m, owner) if node.name == "__dict__" else m.attribute(owner, node.name)


def _slice(m: Machine, node: tree.Slice) -> Value:
    return Slice([bound and m.constant(m.evaluate(bound)) for bound in (node.lower, node.upper, node.step)])


def _call(m: Machine, node: tree.Call) -> Value:
    m.visited.add(node)
    if isinstance(node.func, tree.Attribute):
        receiver = m.evaluate(node.func.value)
        name, call = node.func.name, _arguments(m, node)
        if type(receiver) is not Choice:
            return _call_method(m, receiver, name, call)
        return m.each(receiver, lambda each: _call_method(m, each, name, call))
    return m.call(m.evaluate(node.func), _arguments(m, node))


def _call_method(m: Machine, receiver: Value, name: str, call: Call) -> Value:
    if is_none(receiver):  # a run that gets past this has something else here
        return UNKNOWN.call_method(m, name, call)
    return text_method(m, receiver, name, call) if isinstance(receiver, Const) else receiver.call_method(m, name, call)


def _arguments(m: Machine, node: tree.Call) -> Call:
    call = Call(m.site(node), [], {}, [], [], {})
    for argument in node.arguments:
        value = m.evaluate(argument.value)
        if argument.keyword:
            call.keywords[argument.keyword] = value
        elif argument.star == "**":
            _spread_keywords(m, call, value, m.site(argument.value))
        elif call.unseen_positional:
            call.unseen_positional.append(value)
        elif not argument.star:
            call.positional.append(value)
        elif (elements := elements_of(m, value)).exact:
            call.positional += elements.items
        else:
            call.unseen_positional.append(value)
    return call


def _spread_keywords(m: Machine, call: Call, mapping: Value, site: Site) -> None:
    alternatives = m.alternatives(mapping)
    dicts = [option.cells for _, option in alternatives if isinstance(option, Dict)]
    for key in dict.fromkeys(key for entries in dicts for key in entries if isinstance(key, str)):
        entries = [(guard, _entry(m, option, key)) for guard, option in alternatives]
        call.keywords[key] = or_else(m, call.keywords.get(key, ABSENT), m.narrow(m.choose(entries)))
        call.spread_from[key] = mapping, site
    unseen = [(guard, each) for guard, each in alternatives if not isinstance(each, Dict)]
    if unseen:
        call.unseen_keywords.append(m.choose([*unseen, (-m.logic.any_of(*(guard for guard, _ in unseen)), UNKNOWN)]))
    elif any(isinstance(option, Dict) and option.is_open for _, option in alternatives):
        call.unseen_keywords.append(UNKNOWN)


def _entry(m: Machine, mapping: Value, key: str) -> Value:
    return mapping.lookup(m, Const(key)) if isinstance(mapping, Dict) else UNKNOWN


def _binary(m: Machine, node: tree.Binary) -> Value:
    return operate(m, m.evaluate(node.left), node.operator, m.evaluate(node.right), m.site(node))


def operate(m: Machine, left: Value, operator: str, right: Value, site: Site) -> Value:
    """Numbers are never computed: a counter would keep its first values, and hide the branches that test it."""

    def apply(first: Value, second: Value) -> Value:
        if operator == "+" and _is_text(first):
            return join(m, [(first, None), (second, None)], site)
        if operator == "%" and isinstance(first, Const) and isinstance(site.node, tree.Binary) and _is_text(first):
            return fill(m, str(first.value), "%[sd]", (second, site.at(site.node.right)), site)
        result = first.operate(m, operator, second, site, False) or second.operate(m, operator, first, site, True)
        return result or UNKNOWN

    if not isinstance(left, Choice) and not isinstance(right, Choice):
        return apply(left, right)
    return m.each(left, lambda first: m.each(right, lambda second: apply(first, second)))


def _is_text(value: Value) -> bool:
    return isinstance(value, Prefixed) or (isinstance(value, Const) and isinstance(value.value, str))


def _unary(m: Machine, node: tree.Unary) -> Value:
    operand = m.evaluate(node.operand)
    if node.operator == "not":
        return m.boolean(-m.truth(operand))
    if node.operator == "await":
        return operand
    if node.operator == "-" and isinstance(operand, Const) and isinstance(operand.value, int | float):
        return Const(-operand.value, m.site(node))
    return operate(m, operand, node.operator, Const(0), m.site(node))


def _branching(m: Machine, test: Guard, if_true: Callable[[], Value], if_false: Callable[[], Value]) -> Value:
    before, after = m.path, NEVER
    results = []
    for guard, evaluate in ((test, if_true), (-test, if_false)):
        m.path = m.logic.both(before, guard)
        if m.path != NEVER:
            value = evaluate()
            results.append((m.path, value))
            after = m.logic.either(after, m.path)
    m.path = after
    return m.choose(results)


def _boolean(m: Machine, node: tree.BoolOp) -> Value:
    left = m.identified(m.evaluate(node.left))
    decided = m.truth(left) if node.operator == "or" else -m.truth(left)
    return _branching(m, decided, lambda: left, lambda: m.evaluate(node.right))


def _conditional(m: Machine, node: tree.IfExp) -> Value:
    return _branching(m, condition(m, node.test), lambda: m.evaluate(node.body), lambda: m.evaluate(node.orelse))


def condition(m: Machine, node: tree.Expr) -> Guard:
    """When the expression is true. Unlike its value, that is exact for any number of `and` and `or`."""
    if type(node) is tree.Unary and node.operator == "not":
        return -condition(m, node.operand)
    if type(node) is tree.Name and node.id == "TYPE_CHECKING" and m.frame.scope.source is not m.source:
        return ALWAYS  # a package that imports lazily says there what it offers
    if type(node) is not tree.BoolOp:
        return m.truth(m.evaluate(node))
    sign = 1 if node.operator == "and" else -1
    goes_on = sign * condition(m, node.left)
    with m.assuming(goes_on):
        right = condition(m, node.right) if m.path != NEVER else ALWAYS
    return sign * m.logic.both(goes_on, sign * right)


def _compare(m: Machine, node: tree.Compare) -> Value:
    operands = [m.evaluate(operand) for operand in node.operands]
    if node.operators[0][0] in "<>" and type(operands[0]) in (Const, Choice):  # None has no order, so it ends here
        with m.assuming(m.when(operands[0], lambda each: certainty(is_none(each)))):
            m.abort()
    if len(operands) == 2 and node.operators[0][0] in "=!<>":
        result = operate(m, operands[0], node.operators[0], operands[1], m.site(node))
        if result is not UNKNOWN:
            return result
    if len(operands) == 2:
        return m.boolean(compare(m, operands[0], node.operators[0], operands[1]))
    pairs = zip(operands, node.operators, operands[1:], strict=False)
    return m.boolean(m.logic.all_of(*(compare(m, *pair) for pair in pairs)))


def _display(m: Machine, node: tree.Display) -> Value:
    items: list[Value] = []
    exact = True
    for item in node.items:
        if isinstance(item, tree.Starred):
            spread = elements_of(m, m.evaluate(item.value))
            if not spread.exact and (count := implied_length(m, node)) is not None:
                m.escape(*spread.items)
                spread = Elements([UNKNOWN] * count, exact=True)
            items += spread.items if spread.exact else spread.items or [UNKNOWN]
            exact = exact and spread.exact
        else:
            items.append(m.evaluate(item))
    return Seq(m, node.kind, items, exact)


def implied_length(m: Machine, node: tree.Display) -> int | None:
    """Of the starred part, in `rows, columns, device = *x.shape, x.device`."""
    match m.frame.statement:
        case tree.Assign([tree.Display(items=targets)], _, value) if value is node:
            stars = sum(isinstance(each, tree.Starred) for each in (*targets, *node.items))
            return max(len(targets) - len(node.items) + 1, 0) if stars == 1 else None
    return None


def _dict(m: Machine, node: tree.DictDisplay) -> Value:
    result = Dict(m)
    for key, value in zip(node.keys, node.values, strict=True):
        if key is None:
            result.update(m, m.evaluate(value))
        else:
            result.set_item(m, m.evaluate(key), m.evaluate(value))
    return result


def comprehension(m: Machine, node: tree.Comprehension, iterate: Callable[..., object] = iterate) -> Value:
    result = Dict(m) if node.kind == "dict" else Seq(m, node.kind, [])
    outer, depth = m.frame.scope, m.loop_depth
    m.frame.scope, m.loop_depth = Scope(outer.source, outer, m.path), 0
    try:
        _run_clauses(m, node, node.clauses, result, iterate)
    finally:
        m.frame.scope, m.loop_depth = outer, depth
    if isinstance(result, Seq):
        result.is_comprehended = True
    else:
        result.lacks = _keys_still_lacking(m, node)
    return result


def _run_clauses(
    m: Machine,
    node: tree.Comprehension,
    clauses: Sequence[tree.Clause],
    result: Seq | Dict,
    iterate: Callable[..., object],
) -> None:
    def filtered() -> None:
        with m.assuming(m.logic.all_of(*(condition(m, test) for test in clauses[0].conditions))):
            if m.path != NEVER:
                _run_clauses(m, node, clauses[1:], result, iterate)

    if clauses:
        iterate(m, clauses[0].target, m.evaluate(clauses[0].iterable), filtered, passes=1)
        return
    values = [m.evaluate(each) for each in node.results]
    if isinstance(result, Seq):
        result.extend(m, Elements([m.identified(values[0])], exact=node.kind != "set"))
    else:
        result.set_item(m, values[0] if len(values) == 2 else UNKNOWN, values[-1])


def _keys_still_lacking(m: Machine, node: tree.Comprehension) -> Collection[Hashable]:
    """`{k: f(v) for k, v in entries.items()}` adds no key."""
    match node.results, [(each.target, each.iterable) for each in node.clauses]:
        case [tree.Name(key), _], [
            (tree.Display(items=[tree.Name(first), _]), tree.Call(tree.Attribute(tree.Name() as entries, "items")))
        ] if key == first and isinstance(source := _name(m, entries), Dict):
            return source.lacks
    return ()


def _walrus(m: Machine, node: tree.Walrus) -> Value:
    value = m.identified(m.evaluate(node.value))
    assign(m, node.target, value)
    return value


def _opaque(m: Machine, node: tree.Opaque | tree.Starred) -> Value:
    for part in node.parts if isinstance(node, tree.Opaque) else [node.value]:
        m.evaluate(part)
    return UNKNOWN


def _yield(m: Machine, node: tree.Yield) -> Value:
    value = m.evaluate(node.parts[0]) if node.parts else NONE
    if m.frame.on_yield and m.path != NEVER:
        for each in (elements_of(m, value).items or [UNKNOWN]) if node.is_from else [value]:
            m.frame.on_yield(each)
    return UNKNOWN


def define_function(m: Machine, syntax: tree.FunctionDef) -> Function:
    function = Function(m, syntax)
    if m.frame.scope.source is m.source:
        function.evaluate_defaults(m)
        if not m.frame.scope.is_class:
            m.definitions.append(function)
    return function


EVALUATORS: dict[type, Callable[[Machine, Any], Value]] = {
    tree.Name: _name,
    tree.Constant: _constant,
    tree.FString: _fstring,
    tree.Attribute: _attribute,
    tree.Subscript: lambda m, node: m.item(m.evaluate(node.value), m.evaluate(node.index), m.site(node)),
    tree.Slice: _slice,
    tree.Call: _call,
    tree.Binary: _binary,
    tree.Unary: _unary,
    tree.BoolOp: _boolean,
    tree.Compare: _compare,
    tree.IfExp: _conditional,
    tree.Display: _display,
    tree.DictDisplay: _dict,
    tree.Comprehension: comprehension,
    tree.Walrus: _walrus,
    tree.Lambda: lambda m, node: define_function(m, node.function),
    tree.Opaque: _opaque,
    tree.Yield: _yield,
    tree.Starred: _opaque,
}

"""Lowers libcst expressions, by direct dispatch on node type: libcst's visitors are twenty times slower."""

from __future__ import annotations

import ast
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeVar

import libcst as cst

from torchlint.source import tree
from torchlint.source.scanner import Scanner

N = TypeVar("N", bound=tree.Node)

_KEYWORD_CONSTANTS = {"None": None, "True": True, "False": False}
_OPERATORS: dict[type, str] = {
    cst.Add: "+", cst.Subtract: "-", cst.Multiply: "*", cst.Divide: "/", cst.FloorDivide: "//", cst.Modulo: "%",
    cst.Power: "**", cst.MatrixMultiply: "@", cst.LeftShift: "<<", cst.RightShift: ">>", cst.BitAnd: "&",
    cst.BitOr: "|", cst.BitXor: "^", cst.And: "and", cst.Or: "or", cst.Not: "not", cst.Plus: "+", cst.Minus: "-",
    cst.BitInvert: "~", cst.Equal: "==", cst.NotEqual: "!=", cst.LessThan: "<", cst.LessThanEqual: "<=",
    cst.GreaterThan: ">", cst.GreaterThanEqual: ">=", cst.In: "in", cst.NotIn: "not in", cst.Is: "is",
    cst.IsNot: "is not",
}  # fmt: skip


def _validate_concatenation(node: cst.ConcatenatedString, validate: Any = cst.ConcatenatedString._validate) -> None:
    """libcst parses `t"a" t"b"`, and then its own check of the node raises CSTLogicError."""
    if not isinstance(node.right, cst.TemplatedString):
        validate(node)


cst.ConcatenatedString._validate = _validate_concatenation  # type: ignore[method-assign, assignment]


class InvalidSyntax(Exception):
    """Code that libcst accepts and Python doesn't."""

    def __init__(self, message: str, offset: int) -> None:
        super().__init__(message)
        self.offset = offset


class ExpressionLowering:
    def __init__(self, code: str) -> None:
        self.scanner = Scanner(code)
        self.take = self.scanner.take
        self.outer_start = 0  # of the expression lowered last, with its parentheses
        self.function: tree.FunctionDef | None = None

    def close(self, node: N, start: int) -> N:
        node.start, node.end = start, self.scanner.position
        return node

    def expression(self, node: cst.BaseExpression) -> tree.Expr:
        lower = _LOWERINGS[type(node)]
        if not node.lpar:
            lowered = lower(self, node)
            self.outer_start = lowered.start
            return lowered
        opened = [self.take("(") for _ in node.lpar]
        lowered = lower(self, node)
        closed = [self.take(")") for _ in node.rpar]
        if isinstance(node, cst.Tuple | cst.GeneratorExp):
            lowered.start, lowered.end = opened[-1], closed[0] + 1
        self.outer_start = opened[0]
        return lowered

    def optional(self, node: cst.BaseExpression | None) -> tree.Expr | None:
        return None if node is None else self.expression(node)

    def _leading(self, node: cst.BaseExpression) -> tuple[tree.Expr, int]:
        return self.expression(node), self.outer_start

    def _name(self, node: cst.Name) -> tree.Expr:
        start = self.take(node.value)
        if node.value in _KEYWORD_CONSTANTS:
            return self.close(tree.Constant(_KEYWORD_CONSTANTS[node.value]), start)
        return self.close(tree.Name(node.value), start)

    def _literal(self, node: cst.Integer | cst.Float | cst.Imaginary | cst.SimpleString) -> tree.Expr:
        start = self.take(node.value)
        try:
            return self.close(tree.Constant(_evaluate_literal(node)), start)
        except (SyntaxError, ValueError):  # too many digits, or an escape that this interpreter lacks
            return self.close(tree.Opaque([]), start)

    def _ellipsis(self, node: cst.Ellipsis) -> tree.Expr:
        return self.close(tree.Constant(...), self.take("..."))

    def _concatenation(self, node: cst.ConcatenatedString) -> tree.Expr:
        left, start = self._leading(node.left)
        parts: list[str | tree.Expr] = []
        for side in (left, self.expression(node.right)):
            if isinstance(side, tree.FString):
                parts += side.parts
            else:
                parts.append(side.value if isinstance(side, tree.Constant) and isinstance(side.value, str) else side)
        if isinstance(node.left, cst.TemplatedString):  # a template, and no text
            return self.close(tree.Opaque([part for part in parts if isinstance(part, tree.Expr)]), start)
        text = [part for part in parts if isinstance(part, str)]
        return self.close(tree.Constant("".join(text)) if len(text) == len(parts) else tree.FString(parts), start)

    def _interpolation(self, node: cst.FormattedString | cst.TemplatedString) -> tree.Expr:
        start = self.take(node.start)
        parts = self._string_parts(node.parts)
        self.scanner.position += len(node.end)
        if isinstance(node, cst.FormattedString):
            return self.close(tree.FString(parts), start)
        return self.close(tree.Opaque([part for part in parts if isinstance(part, tree.Expr)]), start)

    def _string_parts(self, nodes: Sequence[Any]) -> list[str | tree.Expr]:
        parts: list[str | tree.Expr] = []
        for node in nodes:
            if isinstance(node, cst.FormattedStringText | cst.TemplatedStringText):
                self.scanner.position += len(node.value)
                parts.append(node.value)
                continue
            start = self.take("{")
            inner = [self.expression(node.expression)]
            if node.format_spec is not None:
                self.take(":")
                inner += [part for part in self._string_parts(node.format_spec) if isinstance(part, tree.Expr)]
            self.take("}")
            is_plain = not (node.format_spec or node.conversion or node.equal)
            parts.append(inner[0] if is_plain else self.close(tree.Opaque(inner), start))
        return parts

    def _attribute(self, node: cst.Attribute) -> tree.Expr:
        value, start = self._leading(node.value)
        value_end = self.scanner.position
        dot = self.take(".")
        self.take(node.attr.value)
        return self.close(tree.Attribute(value, node.attr.value, value_end, dot), start)

    def _subscript(self, node: cst.Subscript) -> tree.Expr:
        value, start = self._leading(node.value)
        self.take("[")
        items = [self._index(element.slice) for element in node.slice]
        index = items[0]
        if len(items) > 1 or isinstance(node.slice[0].comma, cst.Comma):
            index = self.close(tree.Display("tuple", items), index.start)
        self.take("]")
        return self.close(tree.Subscript(value, index), start)

    def _index(self, node: cst.BaseSlice) -> tree.Expr:
        if isinstance(node, cst.Index):
            return self._starred(node) if node.star else self.expression(node.value)
        assert isinstance(node, cst.Slice)
        lower = self.optional(node.lower)
        colon = self.take(":")
        start = colon if lower is None else self.outer_start
        upper = self.optional(node.upper)
        if isinstance(node.second_colon, cst.Colon):
            self.take(":")
        return self.close(tree.Slice(lower, upper, self.optional(node.step)), start)

    def _call(self, node: cst.Call) -> tree.Expr:
        func, start = self._leading(node.func)
        paren = self.take("(")
        arguments = self.arguments(node.args)
        self.take(")")
        return self.close(tree.Call(func, arguments, paren), start)

    def arguments(self, nodes: Sequence[cst.Arg]) -> list[tree.Argument]:
        arguments: list[tree.Argument] = []
        keywords = set()
        for node in nodes:
            keyword = node.keyword.value if node.keyword else None
            prefix = keyword or node.star
            start = self.take(prefix) if prefix else None
            if keyword in keywords and start is not None:
                raise InvalidSyntax(f"keyword argument repeated: {keyword}", start)
            if keyword:
                keywords.add(keyword)
            argument = tree.Argument(self.expression(node.value), keyword, node.star)
            arguments.append(self.close(argument, self.outer_start if start is None else start))
        return arguments

    def _binary(self, node: cst.BinaryOperation | cst.BooleanOperation) -> tree.Expr:
        left, start = self._leading(node.left)
        operator = _OPERATORS[type(node.operator)]
        self.take(operator)
        kind = tree.Binary if isinstance(node, cst.BinaryOperation) else tree.BoolOp
        return self.close(kind(left, operator, self.expression(node.right)), start)

    def _unary(self, node: cst.UnaryOperation | cst.Await) -> tree.Expr:
        operator = "await" if isinstance(node, cst.Await) else _OPERATORS[type(node.operator)]
        start = self.take(operator)
        return self.close(tree.Unary(operator, self.expression(node.expression)), start)

    def _comparison(self, node: cst.Comparison) -> tree.Expr:
        left, start = self._leading(node.left)
        lowered = tree.Compare([left], [_OPERATORS[type(target.operator)] for target in node.comparisons])
        for operator, target in zip(lowered.operators, node.comparisons, strict=True):
            if operator.endswith("not"):  # else `is not not x` would take the wrong one
                self.take("not")
            lowered.operands.append(self.expression(target.comparator))
        return self.close(lowered, start)

    def _conditional(self, node: cst.IfExp) -> tree.Expr:
        body, start = self._leading(node.body)
        return self.close(tree.IfExp(body, self.expression(node.test), self.expression(node.orelse)), start)

    def _starred(self, node: cst.StarredElement | cst.Index) -> tree.Expr:
        start = self.take("*")
        return self.close(tree.Starred(self.expression(node.value)), start)

    def _element(self, node: cst.BaseElement) -> tree.Expr:
        return self.expression(node if isinstance(node, cst.StarredElement) else node.value)

    def _tuple(self, node: cst.Tuple) -> tree.Expr:
        items: list[tree.Expr] = []
        start = 0
        for element in node.elements:
            items.append(self._element(element))
            start = self.outer_start if len(items) == 1 else start
            if isinstance(element.comma, cst.Comma):
                self.take(",")
        return self.close(tree.Display("tuple", items), start)

    def _display(self, node: cst.List | cst.Set) -> tree.Expr:
        is_list = isinstance(node, cst.List)
        start = self.take("[" if is_list else "{")
        items = [self._element(element) for element in node.elements]
        self.take("]" if is_list else "}")
        return self.close(tree.Display("list" if is_list else "set", items), start)

    def _dict(self, node: cst.Dict) -> tree.Expr:
        start = self.take("{")
        lowered = tree.DictDisplay([], [])
        for element in node.elements:
            lowered.keys.append(self.expression(element.key) if isinstance(element, cst.DictElement) else None)
            lowered.values.append(self.expression(element.value))
        self.take("}")
        return self.close(lowered, start)

    def _comprehension(self, node: Any) -> tree.Expr:
        kind, brackets, fields = _COMPREHENSIONS[type(node)]
        start = self.take(brackets[0]) if brackets else None
        results = [self.expression(getattr(node, name)) for name in fields]
        start = self.outer_start if start is None else start
        clauses = []
        clause = node.for_in
        while clause is not None:
            keyword = self.take("for")
            target, iterable = self.expression(clause.target), self.expression(clause.iter)
            conditions = [self.expression(condition.test) for condition in clause.ifs]
            clauses.append(self.close(tree.Clause(target, iterable, conditions), keyword))
            clause = clause.inner_for_in
        if brackets:
            self.take(brackets[1])
        return self.close(tree.Comprehension(kind, results, clauses), start)

    def _walrus(self, node: cst.NamedExpr) -> tree.Expr:
        target, start = self._leading(node.target)
        return self.close(tree.Walrus(target, self.expression(node.value)), start)

    def _yield(self, node: cst.Yield) -> tree.Expr:
        start = self.take("yield")
        if self.function is None:
            raise InvalidSyntax("`yield` outside a function", start)
        self.function.is_generator = True
        value = self.optional(node.value.item if isinstance(node.value, cst.From) else node.value)
        return self.close(tree.Yield([value] if value else [], isinstance(node.value, cst.From)), start)

    def _lambda(self, node: cst.Lambda) -> tree.Expr:
        start = self.take("lambda")
        function = tree.FunctionDef("<lambda>", [], self.parameters(node.params), [], False)
        outer, self.function = self.function, function
        body, body_start = self._leading(node.body)
        self.function = outer
        function.body.append(self.close(tree.Return(body), body_start))
        return self.close(tree.Lambda(self.close(function, start)), start)

    def parameters(self, node: cst.Parameters) -> list[tree.Parameter]:
        lowered = [self._parameter(param, "positional") for param in (*node.posonly_params, *node.params)]
        if isinstance(node.star_arg, cst.Param):
            lowered.append(self._parameter(node.star_arg, "*"))
        lowered += [self._parameter(param, "keyword") for param in node.kwonly_params]
        if node.star_kwarg:
            lowered.append(self._parameter(node.star_kwarg, "**"))
        return lowered

    def _parameter(self, node: cst.Param, kind: Literal["positional", "keyword", "*", "**"]) -> tree.Parameter:
        start = self.take(node.name.value)
        annotation = self.expression(node.annotation.annotation) if node.annotation else None
        return self.close(tree.Parameter(node.name.value, kind, annotation, self.optional(node.default)), start)


def _evaluate_literal(node: cst.Integer | cst.Float | cst.Imaginary | cst.SimpleString) -> object:
    text = node.value
    if isinstance(node, cst.Integer):
        return int(text, 0)
    if isinstance(node, cst.Float):
        return float(text)
    if isinstance(node, cst.SimpleString) and text[0] in "'\"" and "\\" not in text:
        return node.raw_value
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # an invalid escape is not ours to report
        return ast.literal_eval(text)


_COMPREHENSIONS: dict[type, tuple[Literal["list", "set", "generator", "dict"], str, tuple[str, ...]]] = {
    cst.ListComp: ("list", "[]", ("elt",)),
    cst.SetComp: ("set", "{}", ("elt",)),
    cst.GeneratorExp: ("generator", "", ("elt",)),
    cst.DictComp: ("dict", "{}", ("key", "value")),
    cst.StarredDictComp: ("dict", "{}", ("value",)),
}

_LOWERINGS: dict[type, Callable[[ExpressionLowering, Any], tree.Expr]] = {
    cst.Name: ExpressionLowering._name,
    **dict.fromkeys((cst.Integer, cst.Float, cst.Imaginary, cst.SimpleString), ExpressionLowering._literal),
    cst.Ellipsis: ExpressionLowering._ellipsis,
    cst.ConcatenatedString: ExpressionLowering._concatenation,
    **dict.fromkeys((cst.FormattedString, cst.TemplatedString), ExpressionLowering._interpolation),
    cst.Attribute: ExpressionLowering._attribute,
    cst.Subscript: ExpressionLowering._subscript,
    cst.Call: ExpressionLowering._call,
    **dict.fromkeys((cst.BinaryOperation, cst.BooleanOperation), ExpressionLowering._binary),
    **dict.fromkeys((cst.UnaryOperation, cst.Await), ExpressionLowering._unary),
    cst.Comparison: ExpressionLowering._comparison,
    cst.IfExp: ExpressionLowering._conditional,
    cst.StarredElement: ExpressionLowering._starred,
    cst.Tuple: ExpressionLowering._tuple,
    **dict.fromkeys((cst.List, cst.Set), ExpressionLowering._display),
    cst.Dict: ExpressionLowering._dict,
    **dict.fromkeys(_COMPREHENSIONS, ExpressionLowering._comprehension),
    cst.NamedExpr: ExpressionLowering._walrus,
    cst.Yield: ExpressionLowering._yield,
    cst.Lambda: ExpressionLowering._lambda,
}

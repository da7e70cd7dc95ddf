"""Lowers libcst statements, and notes on the way which attributes and globals a module assigns."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import libcst as cst

from torchlint.source import tree
from torchlint.source.lower_expressions import ExpressionLowering, InvalidSyntax

_AUGMENTED: dict[type, str] = {
    cst.AddAssign: "+", cst.SubtractAssign: "-", cst.MultiplyAssign: "*", cst.DivideAssign: "/",
    cst.FloorDivideAssign: "//", cst.ModuloAssign: "%", cst.PowerAssign: "**", cst.MatrixMultiplyAssign: "@",
    cst.LeftShiftAssign: "<<", cst.RightShiftAssign: ">>", cst.BitAndAssign: "&", cst.BitOrAssign: "|",
    cst.BitXorAssign: "^",
}  # fmt: skip


class Lowering(ExpressionLowering):
    def __init__(self, code: str) -> None:
        super().__init__(code)
        self.module = tree.Module([], self.scanner.comments, {}, set())
        self.module.end = len(code)
        self.leave_all_scopes()

    def leave_all_scopes(self) -> None:
        """A cell with a fault may have ended anywhere."""
        self.function = None
        self._self: str | None = None
        self._is_in_class_body = False

    def statements(self, nodes: Sequence[cst.CSTNode]) -> list[tree.Stmt]:
        lowered: list[tree.Stmt] = []
        for node in nodes:
            if isinstance(node, cst.SimpleStatementLine):
                lowered += self.statements(node.body)
            else:
                start = self.scanner.next_token()
                lowered.append(self.close(_LOWERINGS[type(node)](self, node), start))
        return lowered

    def _block(self, node: cst.BaseSuite) -> list[tree.Stmt]:
        self.take(":")
        return self.statements(node.body)

    def _else(self, node: cst.Else | cst.Finally | None) -> list[tree.Stmt]:
        return self._block(node.body) if node else []

    def _target(self, node: cst.BaseExpression) -> tree.Expr:
        target = self.expression(node)
        self._note_stores(target)
        return target

    def _note_stores(self, target: tree.Expr) -> None:
        if isinstance(target, tree.Attribute):
            receiver = target.value.id if isinstance(target.value, tree.Name) else None
            store = tree.Store(receiver, self.function, is_on_self=receiver is not None and receiver == self._self)
            self.module.attribute_stores.setdefault(target.name, []).append(store)
        elif isinstance(target, tree.Display):
            for item in target.items:
                self._note_stores(item)

    def _bound(self, node: cst.AsName | None) -> tree.Expr | None:
        return self._target(node.name) if node else None

    def _skip(self, node: cst.CSTNode | None) -> list[tree.Expr]:
        """Takes the tokens of syntax that has no counterpart in our tree, and returns the expressions in it."""
        if node is None:
            return []
        if isinstance(node, cst.BaseExpression):
            return [self.expression(node)]
        return [found for child in node.children for found in self._skip(child)]

    def _expression_statement(self, node: cst.Expr) -> tree.Stmt:
        return tree.ExprStmt(self.expression(node.value))

    def _assign(self, node: cst.Assign) -> tree.Stmt:
        targets = [self._target(each.target) for each in node.targets]
        first = targets[0]
        store = self.module.attribute_stores[first.name][-1] if isinstance(first, tree.Attribute) else None
        value = self.expression(node.value)
        if store and len(targets) == 1:
            store.value = value
        return tree.Assign(targets, None, value)

    def _annotated_assign(self, node: cst.AnnAssign) -> tree.Stmt:
        target = self._target(node.target)
        return tree.Assign([target], self.expression(node.annotation.annotation), self.optional(node.value))

    def _augmented_assign(self, node: cst.AugAssign) -> tree.Stmt:
        target, operator = self._target(node.target), _AUGMENTED[type(node.operator)]
        self.take(operator + "=")
        return tree.AugAssign(target, operator, self.expression(node.value))

    def _return(self, node: cst.Return) -> tree.Stmt:
        start = self.take("return")
        if self.function is None:
            raise InvalidSyntax("`return` outside a function", start)
        return tree.Return(self.optional(node.value))

    def _raise(self, node: cst.Raise) -> tree.Stmt:
        self.take("raise")
        return tree.Raise(self._skip(node.exc) + self._skip(node.cause))

    def _assert(self, node: cst.Assert) -> tree.Stmt:
        return tree.Assert(self.expression(node.test), self.optional(node.msg))

    def _delete(self, node: cst.Del) -> tree.Stmt:
        return tree.Delete(self._target(node.target))

    def _pass(self, node: cst.Pass) -> tree.Stmt:
        self.take("pass")
        return tree.Pass()

    def _jump(self, node: cst.Break | cst.Continue) -> tree.Stmt:
        jump = tree.Jump("break" if isinstance(node, cst.Break) else "continue")
        self.take(jump.keyword)
        return jump

    def _type_alias(self, node: cst.TypeAlias) -> tree.Stmt:
        self.take("type")
        self._skip(node)
        return tree.Pass()

    def _global(self, node: cst.Global | cst.Nonlocal) -> tree.Stmt:
        names = [self._dotted(item.name) for item in node.names]
        if isinstance(node, cst.Global):
            self.module.declared_global.update(names)
        return tree.Global(names, isinstance(node, cst.Nonlocal))

    def _dotted(self, node: cst.BaseExpression) -> str:
        if isinstance(node, cst.Attribute):
            return f"{self._dotted(node.value)}.{self._dotted(node.attr)}"
        assert isinstance(node, cst.Name)
        self.take(node.value)
        return node.value

    def _aliases(self, nodes: Sequence[cst.ImportAlias], is_member: bool) -> list[tree.Alias]:
        self.take("import")
        return [self._alias(node, is_member) for node in nodes]

    def _alias(self, node: cst.ImportAlias, is_member: bool) -> tree.Alias:
        first: cst.BaseExpression = node.name
        while isinstance(first, cst.Attribute):
            first = first.value
        assert isinstance(first, cst.Name)
        start = self.scanner.position = self.take(first.value)
        name = self._dotted(node.name)
        return self.close(tree.Alias(name, self._dotted(node.asname.name) if node.asname else None, is_member), start)

    def _import(self, node: cst.Import | cst.LazyImport) -> tree.Stmt:
        return tree.Import(self._aliases(node.names, is_member=False))

    def _import_from(self, node: cst.ImportFrom | cst.LazyImportFrom) -> tree.Stmt:
        self.take("from")
        module = self._dotted(node.module) if node.module else ""
        if isinstance(node.names, cst.ImportStar):
            self.take("*")
            return tree.ImportFrom(len(node.relative), module, [])
        aliases = self._aliases(node.names, is_member=True)
        if node.rpar:
            self.take(")")
        return tree.ImportFrom(len(node.relative), module, aliases)

    def _if(self, node: cst.If) -> tree.Stmt:
        test, body = self.expression(node.test), self._block(node.body)
        orelse = self.statements([node.orelse]) if isinstance(node.orelse, cst.If) else self._else(node.orelse)
        return tree.If(test, body, orelse)

    def _while(self, node: cst.While) -> tree.Stmt:
        return tree.While(self.expression(node.test), self._block(node.body), self._else(node.orelse))

    def _for(self, node: cst.For) -> tree.Stmt:
        target, iterable = self._target(node.target), self.expression(node.iter)
        return tree.For(target, iterable, self._block(node.body), self._else(node.orelse))

    def _with(self, node: cst.With) -> tree.Stmt:
        if isinstance(node.lpar, cst.LeftParen):
            self.take("(")
        items = []
        for item in node.items:
            manager = self.expression(item.item)
            items.append(self.close(tree.WithItem(manager, self._bound(item.asname)), manager.start))
        return tree.With(items, self._block(node.body))

    def _try(self, node: cst.Try | cst.TryStar) -> tree.Stmt:
        body = self._block(node.body)
        handlers = []
        for each in node.handlers:
            start = self.take("except")
            handler = tree.Handler(self.optional(each.type), self._bound(each.name), self._block(each.body))
            handlers.append(self.close(handler, start))
        return tree.Try(body, handlers, self._else(node.orelse), self._else(node.finalbody))

    def _match(self, node: cst.Match) -> tree.Stmt:
        self.take("match")
        return tree.Match(self.expression(node.subject), [self._case(case) for case in node.cases])

    def _case(self, node: cst.MatchCase) -> tree.Case:
        start = self.take("case")
        pattern = node.pattern
        options = [each.pattern for each in pattern.patterns] if isinstance(pattern, cst.MatchOr) else [pattern]
        is_literal = all(isinstance(option, cst.MatchValue | cst.MatchSingleton) for option in options)
        parts = self._skip(pattern)
        names = [] if is_literal else [part for part in parts if isinstance(part, tree.Name)]
        matches_anything = isinstance(pattern, cst.MatchAs) and pattern.pattern is None
        guard, body = self.optional(node.guard), self._block(node.body)
        return self.close(tree.Case(parts if is_literal else None, matches_anything, names, guard, body), start)

    def _header(self, node: cst.FunctionDef | cst.ClassDef, keyword: str) -> list[tree.Expr]:
        decorators = [self.expression(each.decorator) for each in node.decorators]
        self.take(keyword)
        self.take(node.name.value)
        self._skip(node.type_parameters)
        return decorators

    def _function(self, node: cst.FunctionDef) -> tree.Stmt:
        decorators = self._header(node, "def")
        self.take("(")
        function = tree.FunctionDef(node.name.value, decorators, self.parameters(node.params), [], False)
        self.take(")")
        self._skip(node.returns)
        outer = self.function, self._self, self._is_in_class_body
        names = [each.name for each in function.parameters]
        if self._is_in_class_body:
            is_bound = not any(isinstance(e, tree.Name) and e.id in ("staticmethod", "classmethod") for e in decorators)
            self._self = names[0] if names and is_bound else None
        elif self._self in names:
            self._self = None
        self.function, self._is_in_class_body = function, False
        function.body = self._block(node.body)
        self.function, self._self, self._is_in_class_body = outer
        return function

    def _class(self, node: cst.ClassDef) -> tree.Stmt:
        decorators = self._header(node, "class")
        if isinstance(node.lpar, cst.LeftParen):
            self.take("(")
        arguments = self.arguments([*node.bases, *node.keywords])
        outer, self._is_in_class_body = self._is_in_class_body, True
        body = self._block(node.body)
        self._is_in_class_body = outer
        return tree.ClassDef(node.name.value, decorators, arguments, body)


_LOWERINGS: dict[type, Callable[[Lowering, Any], tree.Stmt]] = {
    cst.Expr: Lowering._expression_statement,
    cst.Assign: Lowering._assign,
    cst.AnnAssign: Lowering._annotated_assign,
    cst.AugAssign: Lowering._augmented_assign,
    cst.Return: Lowering._return,
    cst.Raise: Lowering._raise,
    cst.Assert: Lowering._assert,
    cst.Del: Lowering._delete,
    cst.Pass: Lowering._pass,
    **dict.fromkeys((cst.Break, cst.Continue), Lowering._jump),
    cst.TypeAlias: Lowering._type_alias,
    **dict.fromkeys((cst.Global, cst.Nonlocal), Lowering._global),
    **dict.fromkeys((cst.Import, cst.LazyImport), Lowering._import),
    **dict.fromkeys((cst.ImportFrom, cst.LazyImportFrom), Lowering._import_from),
    cst.If: Lowering._if,
    cst.While: Lowering._while,
    cst.For: Lowering._for,
    cst.With: Lowering._with,
    **dict.fromkeys((cst.Try, cst.TryStar), Lowering._try),
    cst.Match: Lowering._match,
    cst.FunctionDef: Lowering._function,
    cst.ClassDef: Lowering._class,
}

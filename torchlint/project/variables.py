"""Which variable each name in a file stands for. It comes from the syntax, so code that never ran is counted too."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise, takewhile

from torchlint.flow.execution import builtins
from torchlint.library.core.specs import usual_spelling
from torchlint.source import tree
from torchlint.source.parsing import Source, per_source
from torchlint.source.uses import bindings_by_name, import_statements, names_in, nodes_of

_SCOPES = (tree.FunctionDef, tree.ClassDef, tree.Module)
_READ_VARIABLES_BY_NAME = ("globals", "locals", "eval", "exec")

_Variable = tuple[tree.Node, str]
_Groups = dict[tree.Node | None, list[tree.Name]]


class Variables:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.imports = import_statements(source)
        self.function_names = {each.name for each in nodes_of(source, tree.FunctionDef)}
        self._bound: dict[_Variable, list[tree.Node]] = defaultdict(list)
        self._declared = {
            (source.scope(each), name): each for each in nodes_of(source, tree.Global) for name in each.names
        }
        self._reads: dict[str, dict[tree.Node, list[tree.Name]]] = {}
        self._assignments: dict[tree.Stmt, dict[str, list[tree.Assign]]] = {}  # by the first statement of their block
        self._groups: dict[_Variable, _Groups] = {}
        self._meanings: dict[_Variable, str | None] = {}
        scopes = [source.module, *nodes_of(source, tree.ClassDef), *nodes_of(source, tree.FunctionDef)]
        for scope in sorted(scopes, key=lambda each: len(source.ancestors(each))):
            for name, nodes in bindings_by_name(source, scope).items():
                is_declared = (scope, name) in self._declared
                for node in nodes:
                    if not isinstance(node, tree.Clause):  # its variable hides no other outside the comprehension
                        self._bound[self.owner(node, name) if is_declared else scope, name].append(node)

    def named(self, name: str) -> Sequence[tree.Name]:
        return names_in(self.source, self.source.module, name)

    def owner(self, node: tree.Node, name: str) -> tree.Node:
        """The scope whose variable `name` is, at this node."""
        is_innermost = True
        for child, scope in pairwise(self.source.ancestors(node)):
            is_a_parameter = child is node and isinstance(node, tree.Parameter)
            if isinstance(scope, tree.FunctionDef | tree.ClassDef) and (isinstance(child, tree.Stmt) or is_a_parameter):
                declared = self._declared.get((scope, name))
                if declared and not declared.is_nonlocal:
                    break
                if (scope, name) in self._bound and (is_innermost or isinstance(scope, tree.FunctionDef)):
                    return scope
                is_innermost = False
        return self.source.module

    def bindings(self, node: tree.Node, name: str) -> list[tree.Node]:
        return self._bound.get((self.owner(node, name), name), [])

    def bound(self, name: str) -> Sequence[tuple[tree.Node, tree.Node]]:
        """Each binding of a variable of this name, after the scope that has the variable."""
        return self._by_name.get(name, ())

    @cached_property
    def _by_name(self) -> dict[str, list[tuple[tree.Node, tree.Node]]]:
        found: dict[str, list[tuple[tree.Node, tree.Node]]] = defaultdict(list)
        for (scope, name), nodes in self._bound.items():
            found[name] += [(scope, each) for each in nodes]
        return found

    def reads(self, scope: tree.Node, name: str) -> list[tree.Name]:
        if name not in self._reads:
            by_owner = self._reads[name] = defaultdict(list)
            for node in self.named(name):
                if not is_stored_to(self.source, node):
                    by_owner[self.owner(node, name)].append(node)
        return self._reads[name][scope]

    def reads_after(self, assignment: tree.Node, name: str) -> list[tree.Name]:
        """The reads that may see what an assignment binds."""
        source, owner = self.source, self.owner(assignment, name)
        if source.scope(assignment) is not owner:
            return self.reads(owner, name)
        loops = [each for each in source.ancestors(assignment) if isinstance(each, tree.For | tree.While)]
        earliest = loops[-1].start if loops else assignment.end
        groups = self._reads_by_last_assignment(owner, name)
        earlier = dict.fromkeys([assignment, *self._assignments_before(assignment, name), None])
        own = [read for each in earlier for read in groups.get(each, ()) if read.start >= earliest]
        return [*own, *groups.get(owner, ())]

    def _reads_by_last_assignment(self, owner: tree.Node, name: str) -> _Groups:
        """By the last assignment that every path to a read makes. Those in nested scopes are under `owner`."""
        if (owner, name) not in self._groups:
            groups = self._groups[owner, name] = defaultdict(list)
            for read in self.reads(owner, name):
                is_nested = self.source.scope(read) is not owner
                groups[owner if is_nested else next(self._assignments_before(read, name), None)].append(read)
        return self._groups[owner, name]

    def _assignments_before(self, node: tree.Node, name: str) -> Iterator[tree.Assign]:
        """The last one in each block around the node, innermost first."""
        for each in takewhile(lambda each: not isinstance(each, _SCOPES), self.source.ancestors(node)):
            beside = self._assigned_beside(each, name) if isinstance(each, tree.Stmt) else []
            if count := bisect_right(beside, each.start, key=lambda assignment: assignment.end):
                yield beside[count - 1]

    def _assigned_beside(self, statement: tree.Stmt, name: str) -> list[tree.Assign]:
        block = self.source.block(statement)
        if block[0] not in self._assignments:
            by_name = self._assignments[block[0]] = defaultdict(list)
            for assignment in (each for each in block if isinstance(each, tree.Assign) and each.value):
                for target in (each for each in assignment.targets if isinstance(each, tree.Name)):
                    by_name[target.id].append(assignment)
        return self._assignments[block[0]][name]

    @cached_property
    def has_unreadable_code(self) -> bool:
        return any(isinstance(each, tree.Unreadable) for each in self.source.module.body)

    @cached_property
    def has_hidden_reads(self) -> bool:
        """Whether code that can't be read, or that looks names up as text, may reach the variables."""
        if self.has_unreadable_code:
            return True
        return any(not self.bindings(each, each.id) for name in _READ_VARIABLES_BY_NAME for each in self.named(name))

    @cached_property
    def has_star_import(self) -> bool:
        return any(not each.aliases for each in self.imports)

    def is_unbound(self, node: tree.Node) -> bool:
        """Whether evaluating a name can only raise NameError."""
        if not isinstance(node, tree.Name) or self.has_star_import or self.has_hidden_reads:
            return False
        is_only_read = len(self.reads(self.source.module, node.id)) == len(self.named(node.id))
        is_free = is_only_read and not self.bindings(node, node.id) and node.id not in builtins.NAMES
        return is_free and self.source.scope(node) is self.source.module  # an importer may bind it before a call

    def dotted_name(self, node: tree.Node) -> str | None:
        """What an expression names, if it starts with a builtin or with a name that imports give one meaning."""
        if isinstance(node, tree.Attribute):
            owner = self.dotted_name(node.value)
            return owner and usual_spelling(f"{owner}.{node.name}")
        if not isinstance(node, tree.Name):
            return None
        variable = self.owner(node, node.id), node.id
        if variable not in self._meanings:  # a notebook may repeat an import in every cell
            meanings = map(self._imported_as, self._bound.get(variable, ()))
            first = next(meanings, f"builtins.{node.id}" if node.id in builtins.NAMES else None)
            self._meanings[variable] = first if all(each == first for each in meanings) else None
        return self._meanings[variable]

    def _imported_as(self, binding: tree.Node) -> str | None:
        match binding, self.source.parents[binding]:
            case tree.Alias(name), tree.ImportFrom(level, module):
                return usual_spelling(f"{'.' * level}{module}.{name}")
            case tree.Alias(name, asname) as alias, _:
                return name if asname else alias.bound
        return None


@per_source
def variables_of(source: Source) -> Variables:
    return Variables(source)


def is_stored_to(source: Source, node: tree.Node) -> bool:
    """Whether an expression is a target, and isn't read."""
    match parent := source.parents[node]:
        case tree.Assign(targets):
            return node in targets
        case tree.For(target) | tree.Clause(target) | tree.Walrus(target) | tree.Delete(target):
            return node is target
        case tree.WithItem(_, bound) | tree.Handler(_, bound):
            return node is bound
        case tree.Display() | tree.Starred():
            return is_stored_to(source, parent)
    return isinstance(parent, tree.Case) and node in parent.names


def root_of(node: tree.Node) -> tree.Node:
    """What a chain of attributes and subscripts starts with."""
    while isinstance(node, tree.Attribute | tree.Subscript):
        node = node.value
    return node


def is_only_run_as_a_script(source: Source, node: tree.Node) -> bool:
    """Whether importing the file never gets to this node."""
    for child, parent in pairwise(source.ancestors(node)):
        match parent:
            case tree.If(tree.Compare([tree.Name("__name__"), tree.Constant("__main__")], ["=="]), body):
                if child in body:
                    return True
    return source.document.is_notebook

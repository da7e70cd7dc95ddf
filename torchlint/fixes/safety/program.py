"""The checked file among the project's others: who refers to a name, and what an expression is for every caller."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import pairwise
from typing import Any, TypeVar

from torchlint.fixes.safety.observations import Observations, Seen
from torchlint.flow.events import Analysis, Site
from torchlint.flow.values.external import External
from torchlint.library.core.specs import installed_packages, spec_of, usual_spelling
from torchlint.project.index import Project
from torchlint.project.variables import Variables, is_only_run_as_a_script, is_stored_to, root_of, variables_of
from torchlint.source import tree
from torchlint.source.parsing import Source
from torchlint.source.uses import attributes_named

_MAX_CALLER_DEPTH = 4
_MAX_CALL_SITES = 12
T = TypeVar("T")


class Program:
    """A list of references is None where some may be missing from it."""

    def __init__(self, analysis: Analysis, project: Project) -> None:
        self.analysis = analysis
        self.project = project
        self._answers: dict[tuple[object, ...], Any] = {}
        self._namesakes: dict[tuple[object, ...], Site] = {}

    def once(self, question: Callable[..., T], *arguments: object) -> T:
        """Asks a question once, however many of the file's findings need the answer."""
        key = (question, *arguments)
        if key not in self._answers:
            self._answers[key] = question(*arguments)
        answer: T = self._answers[key]
        return answer

    def variables(self, source: Source) -> Variables:
        return variables_of(source)

    def observations(self, source: Source) -> Observations:
        return self.once(Observations, source, self.project.resolver(source))

    @cached_property
    def opened(self) -> list[Source]:
        """The checked file, and those whose names it uses."""
        checked = self.project.checked
        return [checked, *(each for each in self.analysis.imported if each.path != checked.path)]

    def around(self, source: Source, name: str = "") -> list[Source] | None:
        """The files that may get hold of an object from `source`. With a name, importers that lack it are left out."""
        importers = self.project.importers(source, name)
        return None if importers is None else list(dict.fromkeys([source, *self.opened, *importers]))

    def may_be_a_property(self, name: str) -> bool:
        """Whether reading an attribute may run the project's code."""
        return any(name in self.variables(each).function_names for each in self.opened)

    def library_name(self, site: Site) -> str | None:
        """The dotted name that an expression always stands for, outside the project."""
        name = self.variables(site.source).dotted_name(site.node)
        if name is None or name.startswith("."):
            return None
        package = name.partition(".")[0]
        return None if self.once(self.project.resolver(site.source).locate, site.source, 0, package) else name

    def callee(self, call: Site) -> str:
        """The library's function that a call always reaches. Empty for any other call."""
        assert isinstance(call.node, tree.Call)
        func = call.node.func
        if name := self.library_name(call.at(func)):
            return name
        return self.once(self._callee_by_its_value, call) if isinstance(root_of(func), tree.Name) else ""

    def _callee_by_its_value(self, call: Site) -> str:
        """As with a name from `import *`, or a variable that was given a function."""
        assert isinstance(call.node, tree.Call)
        func = call.node.func
        evaluated, suffix = (func.value, f".{func.name}") if isinstance(func, tree.Attribute) else (func, "")
        found = {each.value.name for each in self.ever(call.at(evaluated)) if isinstance(each.value, External)}
        is_settled = len(found) == 1 and self.always(call.at(evaluated), lambda each: isinstance(each.value, External))
        return usual_spelling(found.pop() + suffix) if is_settled else ""

    def ever(self, site: Site) -> list[Seen]:
        """All that an expression was, when its own file was analyzed."""
        return [each for seen in self.observations(site.source).seen.get(site.node, {}).values() for each in seen]

    def always(self, site: Site, test: Callable[[Seen], bool], calls: tuple[Site, ...] = ()) -> bool:
        """Whether an expression passes a test whoever calls its function, or else for each caller that there is."""
        outermost = (*calls, site)[0]
        observations, stack = self.observations(outermost.source), tuple(each.node for each in calls)
        seen, function = observations.seen.get(site.node, {}).get(stack), enclosing_function(outermost)
        if any(stack[: length + 1] in observations.skipped for length in range(len(stack))):
            return False
        if seen and all(map(test, seen)) and not (function and self._may_be_inherited(function)):
            return True
        callers = self.call_sites(function) if function and len(calls) < _MAX_CALLER_DEPTH else None
        if not callers or len(callers) > _MAX_CALL_SITES:
            return False
        return all(self.always(site, test, (each, *calls)) for each in callers)

    def _may_be_inherited(self, function: Site) -> bool:
        """A method was analyzed on its own class, and a subclass may give `self` other attributes."""
        if not isinstance(function.parent.node, tree.ClassDef):
            return False
        references = self.references(function.parent)
        return references is None or any(_is_a_base(each) for each in references)

    def call_sites(self, function: Site) -> list[Site] | None:
        """None unless each reference to the function calls it, and nothing else can."""
        references = None if self.is_called_implicitly(function) else self.references(function)
        if references is None or not all(map(is_called, references)):
            return None
        return [each.parent for each in references]

    def is_called_implicitly(self, function: Site) -> bool:
        """Whether code that never names the function may run it: Python, `Module.__call__`, or a decorator."""
        node, parent = function.node, function.parent.node
        assert isinstance(node, tree.FunctionDef)
        if isinstance(parent, tree.Lambda) or node.is_generator:
            return True
        is_special = node.name == "forward" or (node.name.startswith("__") and node.name != "__init__")
        is_a_property = any(self.library_name(function.at(each)) == "builtins.property" for each in node.decorators)
        is_hidden = is_a_property or self.has_an_opaque_decorator(function)
        return is_hidden or (is_special and isinstance(parent, tree.ClassDef))

    def has_an_opaque_decorator(self, function: Site) -> bool:
        assert isinstance(function.node, tree.FunctionDef)
        decorators = (each.func if isinstance(each, tree.Call) else each for each in function.node.decorators)
        return not all(spec_of(self.library_name(function.at(each)) or "").is_plain_decorator for each in decorators)

    def references(self, definition: Site) -> list[Site] | None:
        """To a function or a class. A method's are all the attributes with its name, and `__init__` has its class's."""
        return self.once(self._references, self.namesake(definition))

    def namesake(self, definition: Site) -> Site:
        """One definition stands for all that have the same references, as a function that is defined again does."""
        source, node = definition
        assert isinstance(node, tree.FunctionDef | tree.ClassDef)
        scope = source.scope(node)
        if not isinstance(scope, tree.ClassDef):
            owner: object = self.variables(source).owner(node, node.name), is_only_run_as_a_script(source, node)
        else:
            owner = self.namesake(definition.at(scope)) if node.name == "__init__" else None
        return self._namesakes.setdefault((source, type(node), node.name, owner), definition)

    def _references(self, definition: Site) -> list[Site] | None:
        source, node = definition
        assert isinstance(node, tree.FunctionDef | tree.ClassDef)
        scope = source.scope(node)
        if isinstance(scope, tree.ClassDef):
            is_an_initializer = node.name == "__init__"
            return self.references(definition.at(scope)) if is_an_initializer else self.attributes(source, node.name)
        variables = self.variables(source)
        return self.reads(definition, node.name, variables.reads(variables.owner(node, node.name), node.name))

    def reads(self, binding: Site, name: str, own: list[tree.Name]) -> list[Site] | None:
        """A variable's reads in its own file, and those of the files that import it."""
        source, variables = binding.source, self.variables(binding.source)
        owner = variables.owner(binding.node, name)
        if isinstance(owner, tree.ClassDef) or variables.has_hidden_reads:
            return None
        is_exported = owner is source.module and not is_only_run_as_a_script(source, binding.node)
        elsewhere = self.once(self._imported_reads, source, name, _MAX_CALLER_DEPTH) if is_exported else []
        if elsewhere is None or (is_exported and not own and not elsewhere and self.project.is_in_a_package(source)):
            return None  # what a package defines and never reads is there for its users
        return [*map(binding.at, own), *elsewhere]

    def _imported_reads(self, source: Source, name: str, renamings: int) -> list[Site] | None:
        importers = self.project.importers(source, name)
        if importers is None or not renamings:
            return None
        found: list[Site] = []
        for other in importers:
            variables = self.variables(other)
            aliases = [each for statement in variables.imports for each in statement.aliases if each.is_member]
            for alias in (each for each in aliases if each.name == name):
                if self._may_come_from(Site(other, alias), source):
                    found += (
                        Site(other, each) for each in variables.reads(variables.owner(alias, alias.bound), alias.bound)
                    )
                    renamed = self._imported_reads(other, alias.bound, renamings - 1) if alias.bound != name else []
                    if renamed is None:
                        return None
                    found += renamed
            if variables.has_star_import:
                found += (Site(other, each) for each in variables.reads(other.module, name))
            found += self._members_of_modules(other, name)
        return list(dict.fromkeys(found))

    def _may_come_from(self, alias: Site, source: Source) -> bool:
        """False where the import is of an installed package, or of another file that defines the name itself."""
        statement, resolver = alias.parent.node, self.project.resolver(alias.source)
        assert isinstance(statement, tree.ImportFrom) and isinstance(alias.node, tree.Alias)
        location = resolver.locate(alias.source, statement.level, statement.module)
        other = resolver.source(location) if location else None
        if other is None:
            return bool(location or statement.level) or not _is_installed(statement.module)
        bindings = self.variables(other).bindings(other.module, alias.node.name)
        return other.path == source.path or not bindings or any(isinstance(each, tree.Alias) for each in bindings)

    def _members_of_modules(self, source: Source, name: str) -> Iterator[Site]:
        variables = self.variables(source)
        imports_by_text = attributes_named(source, "import_module") or variables.named("import_module")
        for site in self._attributes_in(source, name):
            root = root_of(site.node)
            bindings = variables.bindings(root, root.id) if isinstance(root, tree.Name) else None
            if imports_by_text or bindings == [] or any(isinstance(each, tree.Alias) for each in bindings or ()):
                yield site

    def attributes(self, source: Source, name: str) -> list[Site] | None:
        """Every read of an attribute with this name, on any object that `source` may have made."""
        sources = self.around(source, name)
        return None if sources is None else [site for each in sources for site in self._attributes_in(each, name)]

    def _attributes_in(self, source: Source, name: str) -> Iterator[Site]:
        for node in attributes_named(source, name):
            site = Site(source, node)
            if not is_stored_to(source, node) and not _is_installed(self.library_name(site) or "."):
                yield site


def enclosing_function(site: Site) -> Site | None:
    for child, node in pairwise(site.source.ancestors(site.node)):
        if isinstance(node, tree.FunctionDef) and isinstance(child, tree.Stmt):
            return site.at(node)
    return None


def is_called(site: Site) -> bool:
    parent = site.parent.node
    return isinstance(parent, tree.Call) and parent.func is site.node


def _is_a_base(site: Site) -> bool:
    return isinstance(site.parent.node, tree.Argument) and isinstance(site.parent.parent.node, tree.ClassDef)


def _is_installed(name: str) -> bool:
    package = name.partition(".")[0]
    return package in installed_packages() or package in sys.stdlib_module_names

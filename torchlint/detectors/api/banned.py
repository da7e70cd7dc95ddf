"""Uses of the names that the configuration bans."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import accumulate, takewhile

from torchlint.flow.entry_points.exploring import Watcher
from torchlint.flow.events import Remark, Scene, Site
from torchlint.flow.execution import builtins
from torchlint.flow.logic import ALWAYS, Logic
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import Value
from torchlint.flow.values.facts import MADE_BY, TYPE
from torchlint.library.core.registry import Registry
from torchlint.library.core.specs import usual_spelling
from torchlint.library.events import Called
from torchlint.library.facts.roles import IS_MODULE, IS_PARAMETER, IS_TENSOR
from torchlint.library.nn.modules import Module
from torchlint.library.tensor.tensors import Tensor
from torchlint.library.training.optimizers import Optimizer
from torchlint.source import tree
from torchlint.source.parsing import Source
from torchlint.source.references import UNBOUND, dotted_names, visible_bindings
from torchlint.source.uses import attributes_named, nodes_of
from torchlint.source.workspace import Workspace


class BannedApiUsed(Remark):
    name: str  # as the configuration spells it
    message: str


class _Bans:
    def __init__(self, messages: Mapping[str, str]) -> None:
        self._by_spelling = {each: (name, text) for name, text in messages.items() for each in _spellings(name)}
        bare = {f"builtins.{name}": (name, text) for name, text in messages.items() if name in builtins.NAMES}
        self._by_spelling = bare | self._by_spelling
        self.last_parts = {each.rpartition(".")[2] for each in self._by_spelling}

    def of(self, *names: str) -> tuple[str, str] | None:
        """The first of these that is banned, with its message."""
        spellings = (each for name in names for each in _spellings(name))
        return next(filter(None, map(self._by_spelling.get, spellings)), None)


def _spellings(name: str) -> tuple[str, str]:
    return name, usual_spelling(name)


def banned_names(source: Source, workspace: Workspace, messages: Mapping[str, str]) -> Iterator[BannedApiUsed]:
    """From the syntax, so that the project's own modules count, and annotations, and code that never runs."""
    bans, logic = _Bans(messages), Logic()
    for node, names in _named(source, _package_of(source, workspace), bans):
        if ban := bans.of(*names):
            yield BannedApiUsed(Scene(Site(source, node), (), logic, ALWAYS, (), (), False, (ALWAYS,)), *ban)


def _named(source: Source, package: list[str], bans: _Bans) -> Iterator[tuple[tree.Node, list[str]]]:
    """As in Ruff, what is imported by name is reported once, at the import."""

    def absolute(name: str) -> str:
        level = len(name) - len(rest := name.lstrip("."))
        is_within = 0 < level <= len(package)
        return ".".join(filter(None, (*package[: len(package) + 1 - level], rest))) if is_within else name

    for plain in nodes_of(source, tree.Import):
        yield from ((alias, _with_its_modules(alias.name)) for alias in plain.aliases)
    starred = []
    for statement in nodes_of(source, tree.ImportFrom):
        module = absolute("." * statement.level + statement.module)
        yield statement, _with_its_modules(module)
        if not bans.of(*_with_its_modules(module)):
            yield from ((alias, [f"{module}.{alias.name}"]) for alias in statement.aliases)
        starred += [module] * (not statement.aliases)
    attributes = (each for each in nodes_of(source, tree.Attribute) if each.name in bans.last_parts)
    variables = (each for each in nodes_of(source, tree.Name) if each.id in bans.last_parts)
    for node in (*attributes, *(each for each in variables if not visible_bindings(source, each))):
        for name in dotted_names(source, node):
            owner, _, rest = name.partition(".")
            yield node, [f"{module}.{rest}" for module in starred] if owner == UNBOUND else [absolute(name)]


def _with_its_modules(name: str) -> list[str]:
    """The most specific comes first."""
    return list(accumulate(name.split("."), "{}.{}".format))[::-1]


def _package_of(source: Source, workspace: Workspace) -> list[str]:
    folders = takewhile(lambda each: workspace.is_file(each / "__init__.py"), source.path.parents)
    return [each.name for each in folders][::-1]


def _classes_of(receiver: Value) -> Iterator[str]:
    if isinstance(receiver, Tensor):
        yield from () if receiver.is_unproven or receiver.may_be_a_lookalike else ["torch.Tensor"]
    elif IS_TENSOR.holds(receiver) or IS_PARAMETER.holds(receiver):
        yield "torch.Tensor"
    elif isinstance(receiver, Module) or IS_MODULE.holds(receiver):
        yield "torch.nn.Module"
    elif isinstance(receiver, Optimizer):
        yield "torch.optim.Optimizer"
    yield from filter(None, (MADE_BY.of(receiver), TYPE.of(receiver)))


def attribute_watcher(source: Source, messages: Mapping[str, str]) -> Watcher | None:
    """For attributes that aren't called, such as a tensor's `data`. No general event tells of those."""
    bans = _Bans(messages)
    named = (each for name in bans.last_parts for each in attributes_named(source, name))
    by_owner = {each.value: each for each in named if getattr(source.parents[each], "func", None) is not each}

    def watch(m: Machine, node: tree.Expr, value: Value) -> None:
        if attribute := by_owner.get(node):
            classes = (each for _, owner in m.alternatives(value) for each in _classes_of(owner))
            if ban := bans.of(*(f"{each}.{attribute.name}" for each in classes)):
                m.emit(BannedApiUsed(m.scene(Site(source, attribute)), *ban))

    return watch if by_owner else None


def register(messages: Mapping[str, str], registry: Registry) -> None:
    """Methods, whose class only the analysis can tell."""
    bans = _Bans(messages)

    def called(m: Machine, event: Called) -> None:
        name, call, receiver = event
        match call.site.node:
            case tree.Call(tree.Attribute(_, method) as func) if method in bans.last_parts and call.is_written:
                names = [name] if receiver is None else [f"{each}.{name}" for each in _classes_of(receiver)]
                # `torch.mean(x)` arrives as a method too.
                if name.rpartition(".")[2] == method and (receiver is None or call.site.node not in m.external_calls):
                    ban = bans.of(*names)
                    if ban and not _is_found_by_name(call.site.at(func), names):
                        m.emit(BannedApiUsed(m.scene(call.site), *ban))

    registry.on(Called, called)


def _is_found_by_name(callee: Site, names: list[str]) -> bool:
    return any(usual_spelling(each) in names for each in dotted_names(*callee))

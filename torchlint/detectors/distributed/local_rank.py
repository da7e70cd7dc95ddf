"""A `--local_rank` option, and whether anything gives it a value."""

from __future__ import annotations

import re
from collections.abc import Sequence

from torchlint.flow.events import Analysis, Remark
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, FALSE, Const, is_none
from torchlint.library.core.registry import Registry
from torchlint.library.events import Called, Read
from torchlint.library.packages.argparse_options import flags_of
from torchlint.library.packages.environment import Environment
from torchlint.source import tree
from torchlint.source.parsing import Source
from torchlint.source.references import Code, has_main_guard, imported_names, may_be_on
from torchlint.source.uses import nodes_of


class OptionDeclared(Remark):
    flags: Sequence[str]
    may_stay_none: bool


def _declared(m: Machine, event: Called) -> None:
    call = event.call
    default = m.narrow(call.named("default"))
    is_optional = m.constant(call.named("required", FALSE)) is False
    takes_a_value = m.constant(call.named("action", Const("store"))) == "store"
    may_stay_none = is_optional and takes_a_value and (default is ABSENT or is_none(default))
    m.emit(OptionDeclared(m.scene(call.site), flags_of(m, call), may_stay_none))


class _LauncherVariableRead(Remark):
    pass


def _read(m: Machine, event: Read) -> None:
    if isinstance(event.owner, Environment) and event.site and event.name.endswith(("LOCAL_RANK", "_LOCALID")):
        m.emit(_LauncherVariableRead(m.scene(event.site)))


def ignores_local_rank(source: Source, imported: Sequence[Source]) -> bool:
    """Whether the file is a program, and neither it nor a file that it uses ever reads the option."""
    return has_main_guard(source) and not any(map(_reads_the_option, (source, *imported)))


def _reads_the_option(source: Source) -> bool:
    """As an attribute of the parsed options, or as an item or a parameter once they are a dict."""
    is_an_item = any(getattr(each.index, "value", None) == "local_rank" for each in nodes_of(source, tree.Subscript))
    is_a_parameter = any(each.name == "local_rank" for each in nodes_of(source, tree.Parameter))
    is_spread = is_a_parameter and any(each.star == "**" for each in nodes_of(source, tree.Argument))
    return Code.of(source).reads_option("local_rank") or is_an_item or is_spread


def supplies_local_rank(source: Source, analysis: Analysis) -> bool:
    """Whether a file reads the launcher's variable, or it or a function that it imports gives the option its value."""
    if any(may_be_on(source, store, ()) for store in source.module.attribute_stores.get("local_rank", ())):
        return True
    file = Code.of(source)
    stores = (store for each in analysis.imported for store in each.module.attribute_stores.get("local_rank", ()))
    if any(not each.is_on_self and each.function and _is_called_in(source, each.function.name) for each in stores):
        return True
    has_a_default = any(
        each.keyword == "local_rank" for call in file.calls_of("set_defaults") for each in call.arguments
    )
    is_read = any(each.scene.site.source is source for each in analysis.events_of(_LauncherVariableRead))
    return has_a_default or is_read or _asks_for_the_local_rank(source, analysis)


def _is_called_in(source: Source, function: str) -> bool:
    return any(imported_names(source, re.compile(f"^{function}$")))


def _asks_for_the_local_rank(source: Source, analysis: Analysis) -> bool:
    """A library, or a function of the project that reads the launcher's variable."""
    names = imported_names(source, re.compile("^get_local_rank$"))
    reads = (each.scene for each in analysis.events_of(_LauncherVariableRead))
    is_kept = any(
        not isinstance(call.parent.node, tree.ExprStmt)
        for scene in reads
        for call in scene.callers[-1:]
        if call.source is source
    )
    return is_kept or any(analysis.resolver.origins(source, each) for each in names)


def register(registry: Registry) -> None:
    registry.on(Called, _declared, "add_argument")
    registry.on(Read, _read)

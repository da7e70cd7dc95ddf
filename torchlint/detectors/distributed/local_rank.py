"""A `--local_rank` option, and whether anything gives it a value."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from torchlint.flow.events import Remark
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, FALSE, Const, is_none
from torchlint.library.core.registry import Registry
from torchlint.library.events import Called
from torchlint.library.packages.argparse_options import flags_of
from torchlint.source import tree
from torchlint.source.parsing import Source, per_source


@dataclass(frozen=True)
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


def ignores_local_rank(source: Source, imported: Sequence[Source]) -> bool:
    """Whether the file is a program, and neither it nor a file that it uses ever reads the option."""
    return "__main__" in source.mentions() and not any("local_rank" in each.mentions() for each in (source, *imported))


@per_source
def supplies_local_rank(source: Source) -> bool:
    """Whether a file reads the launcher's variable, or gives the option its value in another statement."""
    if any(not store.is_on_self for store in source.module.attribute_stores.get("local_rank", ())):
        return True
    for node in source.module.walk():
        match node:
            case tree.Constant(str(text)) if text.isidentifier() and text.endswith(("LOCAL_RANK", "_LOCALID")):
                subscript = source.parents[node]
                assignment = source.parents[subscript]
                if not (isinstance(assignment, tree.Assign) and subscript in assignment.targets):
                    return True
            case tree.Alias("get_local_rank") | tree.Attribute(_, "get_local_rank"):
                return True
            case tree.Call(tree.Attribute(_, "set_defaults"), arguments):
                if any(argument.keyword == "local_rank" for argument in arguments):
                    return True
    return False


def register(registry: Registry) -> None:
    registry.on(Called, _declared, "add_argument")

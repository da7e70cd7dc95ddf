"""The defaults of a command line's options."""

from __future__ import annotations

from torchlint.project.slicing.flows import Field, Flow, argument
from torchlint.source import tree
from torchlint.source.references import Code


def option_defaults(parsed: Flow) -> list[Flow]:
    """For the option that is read from what `parse_args` gives, where the same file declares it."""
    names = [each.name for each in parsed.part if isinstance(each, Field)]
    found = []
    for call in Code.of(parsed.source).calls_of("add_argument") if len(names) == 1 else ():
        flags = (each.value for each in call.arguments if each.keyword in (None, "dest"))
        is_it = any(isinstance(each, tree.Constant) and _destination(each.value) == names[0] for each in flags)
        if is_it and (default := argument(call, None, "default")):
            found.append(parsed.to(parsed.site.at(default), ()))
    return found


def _destination(flag: object) -> str:
    return str(flag).lstrip("-").replace("-", "_")

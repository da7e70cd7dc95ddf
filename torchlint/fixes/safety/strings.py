"""An edit inside an f-string, where the source text itself can matter."""

from __future__ import annotations

import re

from torchlint.fixes.patch import Patch
from torchlint.flow.events import Site
from torchlint.source import tree

_SHOWS_ITS_SOURCE = re.compile(r"=\s*[!:}]")


def disturbs_an_f_string(patch: Patch, site: Site) -> bool:
    """`{x=}` prints its own source, and before Python 3.12 a field can't hold the quote that is around it."""
    chain = site.source.ancestors(site.node)
    strings = [site.source.text(each) for each in chain if isinstance(each, tree.FString)]
    fields = [site.source.text(each) for each in chain if strings and isinstance(each, tree.Opaque)]
    adds_a_quote = any('"' in each.text for each in patch.splices)
    return any(map(_SHOWS_ITS_SOURCE.search, fields)) or (adds_a_quote and any('"' in each for each in strings))

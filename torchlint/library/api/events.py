"""Uses of the libraries' interface that some release objects to."""

from __future__ import annotations

from dataclasses import dataclass

from torchlint.flow.events import Remark
from torchlint.library.api.changes import Change
from torchlint.source import tree


@dataclass(frozen=True)
class ChangedApiUsed(Remark):
    """The site is an import statement, an attribute, a call, or the argument that has changed."""

    change: Change
    name: str  # what is imported, read or called
    alias: tree.Alias | None = None


@dataclass(frozen=True)
class KeywordRejected(Remark):
    """No release takes the keyword. The site is the argument."""

    function: str
    keyword: str
    unused: list[str]  # the keywords that the function takes, and the call doesn't pass

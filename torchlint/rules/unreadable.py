"""TL0xx: input that can't be analyzed. `torchlint.source` finds these, before there are any events."""

from torchlint.rules.rule import Rule

SYNTAX_ERROR = Rule("TL001", "syntax-error", "The code is not valid Python 3")
UNREADABLE_FILE = Rule("TL002", "unreadable-file", "The file can't be read or decoded")
INVALID_NOTEBOOK = Rule("TL003", "invalid-notebook", "The file is not a valid Jupyter notebook")
TOO_COMPLEX = Rule("TL004", "too-complex", "The file is too large or too deeply nested to analyze")

UNREADABLE = frozenset(rule.code for rule in (SYNTAX_ERROR, UNREADABLE_FILE, INVALID_NOTEBOOK, TOO_COMPLEX))

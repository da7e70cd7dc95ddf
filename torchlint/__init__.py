"""A linter for PyTorch code. Importing it never imports torch."""

from torchlint import search_path  # noqa: F401 (it must come before any other import)
from torchlint.config.options import UsageError
from torchlint.engine.api import InternalError, check, check_source, fix_source
from torchlint.findings import Finding, Fix, Step
from torchlint.source.document import Edit, Location
from torchlint.version import __version__

__all__ = [
    "Edit",
    "Finding",
    "Fix",
    "InternalError",
    "Location",
    "Step",
    "UsageError",
    "__version__",
    "check",
    "check_source",
    "fix_source",
]

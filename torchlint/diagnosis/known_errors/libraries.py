"""Errors of transformers and peft, and of changes in any library."""

from torchlint.diagnosis.known_errors.entry import KnownError

ERRORS = (
    # Any library raises these, so they are known only where a rule has a finding.
    KnownError(
        "missing-module-attribute",
        r"object has no attribute '(device|module)'",
        "`.device` or `.module` is read from a plain module",
        "take the device from a parameter, and use `.module` only on a wrapper",
        here="missing-module-attribute",
        needs_a_rule=True,
    ),
    KnownError(
        "changed-api",
        r"unexpected keyword argument|module '\S+' has no attribute|cannot import name|No module named"
        r"|is now removed",
        "the installed release of a library lacks this name or argument",
        "use its replacement, or the release that the code was written for",
        here="removed-api unavailable-api unknown-keyword deprecated-api",
        needs_a_rule=True,
    ),
)

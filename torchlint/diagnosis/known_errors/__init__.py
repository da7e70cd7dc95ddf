"""The errors that `diagnose` knows. The first entry that fits is taken, so narrower ones come first."""

from __future__ import annotations

import re

from torchlint.diagnosis.known_errors import devices, distributed, libraries, shapes, training
from torchlint.diagnosis.known_errors.entry import KnownError
from torchlint.diagnosis.pasted import Traceback

_MAX_LEAD = 300  # characters that a wrapping error may put before the known text

KNOWN_ERRORS = (*devices.ERRORS, *training.ERRORS, *shapes.ERRORS, *distributed.ERRORS, *libraries.ERRORS)


def recognize(traceback: Traceback, surroundings: str = "") -> KnownError | None:
    """The known text must start on the message's first line: what follows may be the rest of the log."""
    plain = traceback.message.replace("`", "") or traceback.error
    message, lead = " ".join(plain.split()), min(len(plain.partition("\n")[0]), _MAX_LEAD)
    fitting = [
        (found.start(), known)
        for known in KNOWN_ERRORS
        if (found := re.search(known.pattern, message))
        and found.start() < lead
        and re.search(known.within, surroundings)
    ]
    return min(fitting, key=lambda each: each[0])[1] if fitting else None

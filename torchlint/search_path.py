"""`python -m torchlint` puts the working directory first on `sys.path`, and this takes it off again.

Otherwise a project's `csv.py` or `click.py` would run in place of the module that torchlint imports.
"""

import os
import sys


def _drop_working_directory() -> None:
    # While Python imports the package that it is to run, `sys.argv` has "-m" in place of its name.
    is_the_command = sys.argv[:1] == ["-m"] and sys.orig_argv[-len(sys.argv)] in ("torchlint", "-mtorchlint")
    home = os.path.dirname(os.path.dirname(__file__))  # noqa: PTH120 (pathlib isn't safe to import yet)
    if is_the_command and sys.path[0] == os.getcwd() != home:  # noqa: PTH109
        del sys.path[0]


_drop_working_directory()

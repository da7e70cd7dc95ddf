"""Python imports this at the start of each process that the program starts, since its folder is on PYTHONPATH."""

import importlib
import os
import runpy
import sys
from contextlib import suppress

FOLDER = os.path.dirname(__file__)
BOOT = os.path.join(os.path.dirname(FOLDER), "boot.py")
OLDEST = (3, 8)

sys.path[:] = [entry for entry in sys.path if entry != FOLDER]
this = sys.modules.pop(__name__)
with suppress(ImportError):
    importlib.import_module(__name__)  # the system's own, which this one hides
sys.modules.setdefault(__name__, this)

plan = os.environ.get("TORCHLINT_PLAN", "")
if sys.version_info >= OLDEST and os.path.exists(plan) and sys.argv[0] != BOOT:
    runpy.run_path(BOOT)["load"]("main").join(plan)
elif sys.version_info >= OLDEST and not plan and "TORCHLINT_SIMULATED_CUDA" in os.environ:
    runpy.run_path(BOOT)["load"]("standalone").simulation.join()

"""`python boot.py PLAN`: loads this folder as a package of its own, since torchlint needn't be installed here."""

import importlib
import importlib.util
import sys
from pathlib import Path

if __name__ == "__main__":
    here = Path(__file__).parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here.resolve()]
    spec = importlib.util.spec_from_file_location("_torchlint", here / "__init__.py")
    assert spec is not None
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    importlib.import_module("_torchlint.main").main(Path(sys.argv[1]))

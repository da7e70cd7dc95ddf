"""`python boot.py PLAN`: loads this folder as a package of its own, since torchlint needn't be installed here."""

import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType

HERE = Path(__file__).parent


def load(name: str) -> ModuleType:
    spec = importlib.util.spec_from_file_location("_torchlint", HERE / "__init__.py")
    assert spec is not None
    sys.modules.setdefault(spec.name, importlib.util.module_from_spec(spec))
    return importlib.import_module(f"_torchlint.{name}")


if __name__ == "__main__":
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != HERE.resolve()]
    load("main").main(sys.argv[1], is_rank=sys.argv[2:] == ["rank"])

import pytest

from torchlint.config.pins import pins_for
from torchlint.source.workspace import Workspace


@pytest.fixture
def read(project, tmp_path):
    """Writes the files, and gives the versions of torch that they allow (None for no pin) and the messages."""

    def read(files, library="torch"):
        for name, content in files.items():
            project(name, content)
        pins = pins_for(Workspace(), tmp_path / "src/a.py", {})
        return pins.versions.allowed.get(library), [notice.message for notice in pins.notices]

    return read

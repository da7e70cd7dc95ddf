"""Installs the project as its users do. These tests need a package index."""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest
from samples import LOAD, LOAD_FIXED, notebook

ROOT = Path(__file__).parents[1]
SHIPPED = (
    "torchlint",
    "pytest_torchlint",
    "rules",
    "pyproject.toml",
    "README.md",
    ".pre-commit-hooks.yaml",
    ".gitignore",
)
FIND_THE_PLUGIN = (
    "import importlib.metadata as m, importlib.util as u;"
    "print(bool(u.find_spec(m.entry_points(group='pytest11')['torchlint'].module)))"
)

pytestmark = pytest.mark.installs


def run(*command, cwd=None, **variables):
    environment = {key: value for key, value in os.environ.items() if not key.startswith("GIT_")} | variables
    return subprocess.run([str(word) for word in command], cwd=cwd, env=environment, capture_output=True, text=True)


def commit_everything(folder):
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
    for words in (["init"], ["add", "."], [*identity, "commit", "-m", "test"]):
        run("git", *words, cwd=folder).check_returncode()


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a commit."""
    folder = tmp_path_factory.mktemp("repository")
    for name in SHIPPED:
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, folder / name)
    commit_everything(folder)
    return folder


@pytest.mark.parametrize("kind", ["wheel", "git"])
def test_installs_without_torch_and_works(repository, tmp_path, kind):
    if kind == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path, repository).check_returncode()
    venv.create(tmp_path / "env")
    scripts = tmp_path / "env" / ("Scripts" if os.name == "nt" else "bin")
    requirement = next(tmp_path.glob("*.whl")) if kind == "wheel" else f"git+{repository.as_uri()}"
    run(sys.executable, "-m", "pip", "--python", scripts / "python", "install", requirement).check_returncode()
    (tmp_path / "a.py").write_text(LOAD)

    assert run(scripts / "python", "-c", "import torch", cwd=tmp_path).returncode == 1
    assert run(scripts / "python", "-c", FIND_THE_PLUGIN, cwd=tmp_path).stdout == "True\n"
    assert "TL301" in run(scripts / "torchlint", "check", "a.py", cwd=tmp_path).stdout
    assert run(scripts / "torchlint", "rule", "TL201", cwd=tmp_path).stdout.startswith("# move-after-device-map")


def test_pre_commit_hooks(repository, tmp_path):
    user = tmp_path / "user"
    user.mkdir()
    (user / "a.py").write_text(LOAD)
    (user / "b.ipynb").write_text(notebook(LOAD))
    (user / "excluded.py").write_text(LOAD)
    (user / "torchlint.toml").write_text("exclude = ['excluded.py']\n")
    commit_everything(user)

    # With no hook named, it runs both: the check, then the fix.
    command = (sys.executable, "-m", "pre_commit", "try-repo", repository, "--all-files")
    done = run(*command, cwd=user, PRE_COMMIT_HOME=str(tmp_path / "home"))
    assert done.returncode == 1
    assert "a.py:2:23" in done.stdout
    assert "b.ipynb:cell 1:2:23" in done.stdout
    assert "Checked 2 files: fixed 2, no findings left." in done.stdout
    files = [(user / name).read_text() for name in ("a.py", "b.ipynb", "excluded.py")]
    assert files == [LOAD_FIXED, notebook(LOAD_FIXED), LOAD]

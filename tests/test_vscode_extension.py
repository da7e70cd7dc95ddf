"""The extension's own tests, and its packaging. tests/test_server.py holds its settings against the server."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from torchlint.version import __version__

EXTENSION = Path(__file__).parents[1] / "editors" / "vscode"
NPM = shutil.which("npm")

pytestmark = [pytest.mark.installs, pytest.mark.skipif(NPM is None, reason="needs npm")]


def npm(folder, *words):
    variables = os.environ | {"PYTHON": sys.executable, "npm_config_prefer_offline": "true"}
    done = subprocess.run([NPM, "--prefix", folder, *words], env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_own_tests_pass():
    npm(EXTENSION, "test")


def test_one_command_packages_it(tmp_path):
    copy = shutil.copytree(
        EXTENSION, tmp_path / "vscode", ignore=shutil.ignore_patterns("node_modules", "dist", "*.vsix")
    )
    npm(copy, "run", "package")
    with zipfile.ZipFile(copy / "torchlint.vsix") as package:
        manifest = json.loads(package.read("extension/package.json"))
        bundle = package.read(f"extension/{manifest['main']}").decode()
        assert len(package.namelist()) == 5
    assert manifest["version"] == __version__
    assert manifest["capabilities"]["untrustedWorkspaces"]["supported"] is False
    assert all(f'registerCommand("{each["command"]}"' in bundle for each in manifest["contributes"]["commands"])
    assert 'require("vscode-languageclient' not in bundle
    assert '"resolved"' not in (copy / "package-lock.json").read_text()

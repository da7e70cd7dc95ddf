"""Which pins hold together, which are alternatives, and which file decides."""

import pytest

from torchlint.config.pins import versions_for
from torchlint.library.core.versions import Before, Share
from torchlint.source.workspace import Workspace

R = "requirements.txt"


@pytest.mark.parametrize(
    ("name", "text", "share"),
    [
        ("requirements.txt", "\ufeffTorch == 2.0.1+cu118  # old\r\n-e .\r\n", Share.ALL),
        ("requirements.txt", "torch[opt]==2.4.0 \\\n  --hash=sha256:00\n", Share.NONE),
        ("requirements.txt", "torch==2.0; os_name == 'nt'\ntorch==2.4; os_name != 'nt'\n", Share.SOME),
        ("requirements-dev.txt", "torch>=1.13\ntorchvision==0.1\n", Share.SOME),
        ("pyproject.toml", "[project]\ndependencies = ['torch~=2.2']\n", Share.NONE),
        ("pyproject.toml", "[tool.poetry.dependencies]\ntorch = '^1.12'\n", Share.ALL),
        ("pyproject.toml", "project = 1", Share.SOME),
        ("uv.lock", "[[package]]\nname = 'torch'\nversion = '2.0.1'\n", Share.ALL),
        ("environment.yml", "dependencies:\n  - pytorch=1.12.1=py3.8_cuda\n", Share.ALL),
    ],
)
def test_pins(project, tmp_path, name, text, share):
    project(name, text)
    assert versions_for(Workspace(), tmp_path / "src/a.py", {}).share(Before("torch", "2.1")) is share


@pytest.mark.parametrize("folder", ["transformers", "src/transformers"])
def test_a_copy_of_a_library_beats_its_pin(project, tmp_path, folder):
    project("requirements.txt", "transformers==4.40.0\n")
    project(f"{folder}/__init__.py", '__version__ = "3.2.0.dev0"\n')
    assert versions_for(Workspace(), tmp_path / "job/a.py", {}).allowed == {"transformers": "==3.2.0"}


def test_nearest_pin_wins_for_each_library(project, tmp_path):
    project("requirements.txt", "torch==1.13\npeft==0.4.0\n")
    project("job/requirements.txt", "torch==2.2\n")
    assert versions_for(Workspace(), tmp_path / "job/a.py", {}).allowed == {"torch": "==2.2", "peft": "==0.4.0"}


@pytest.mark.parametrize(
    ("files", "allowed"),
    [
        ({R: "torch>=1.8\n-c constraints.txt", "constraints.txt": "torch==1.13.1"}, "==1.13.1,>=1.8"),
        ({R: "torch>=1.8\ntorch<2"}, "<2,>=1.8"),
        ({R: "torch==2.0.1\ntorch==2.0.1+cu118"}, "==2.0.1"),
        ({R: "-r a/b.txt", "a/b.txt": "--requirement=../c.in", "c.in": "-ra/d", "a/d": "torch<2"}, "<2"),
        ({R: '-r "my pins.txt"  # shared', "my pins.txt": "torch<2".encode("utf-16")}, "<2"),
        ({R: "-r a.txt\ntorch<2", "a.txt": "-r requirements.txt\n-r a.txt"}, "<2"),
        ({R: "-c https://example.com/c.txt\n-r ${MORE}\n-c pytorch\ntorch<2"}, "<2"),
        ({"environment.yml": "dependencies:\n- pip:\n  - -r file:pip.txt", "pip.txt": "torch<2"}, "<2"),
        ({"environment.yml": "dependencies: [pytorch=1.12, pip: [torch==1.13.1]]"}, "==1.13.1"),
        ({"environment.yml": "dependencies: [pytorch=1.12, pip: [torch>=1.8]]"}, "==1.12.*,>=1.8"),
        ({R: "pytorch=1.12.1=py3.8_0\ntorch=1.13.1=pypi_0"}, "==1.13.1"),
    ],
)
def test_pins_that_hold_together(read, files, allowed):
    assert read(files) == (allowed, [])


@pytest.mark.parametrize(
    ("files", "allowed"),
    [
        ({"requirements-cpu.txt": "torch==1.8", "requirements-gpu.txt": "torch==2.4"}, "==1.8 || ==2.4"),
        ({"requirements-cpu.txt": "torch==1.8", "requirements-test.txt": "torch"}, "==1.8"),
        ({"pylock.cpu.toml": "packages = [{name='torch', version='2.0'}]", "pylock.docs.toml": ""}, "==2.0"),
        ({"requirements/base.txt": "torch>=1", "requirements/gpu.txt": "-r base.txt\ntorch<2"}, "<2,>=1"),
        ({R: "torch==2.0; os_name == 'nt'\ntorch==2.4; os_name != 'nt'"}, "==2.4 || ==2.0"),
        ({R: "torch>=1.8\ntorch<2.3; sys_platform == 'darwin'"}, ">=1.8 || <2.3,>=1.8"),
        ({R: "torch\ntorch==1.8; python_version < '3.9'\ntorch==2.4; python_version >= '3.9'"}, "==1.8 || ==2.4"),
        ({R: "torch; sys_platform == 'darwin'\ntorch==2.4; sys_platform == 'linux'"}, ""),
        ({R: "torch==1.8; extra == 'old'\ntorch==2.4; platform_machine == 'ppc64le'"}, "==1.8 || ==2.4"),
    ],
)
def test_alternatives(read, files, allowed):
    assert read(files) == (allowed, [])


def test_order_within_a_folder(read):
    files = {
        "uv.lock": "package = [{name = 'torch', version = '2.N'}]",
        "pylock.toml": "packages = [{name = 'torch', version = '2.N'}]",
        R: "torch==2.N",
        "requirements/dev.txt": "torch==2.N",
        "requirements.in": "torch==2.N",
        "pyproject.toml": "project.dependencies = ['torch==2.N']",
        "Pipfile": "packages.torch = '==2.N'",
        "environment.yml": "dependencies: [pytorch==2.N]",
        "setup.py": "setup(install_requires=['torch==2.N'])",
        "constraints.txt": "torch==2.N",
    }
    for number, (name, text) in reversed(list(enumerate(files.items()))):
        assert read({name: text.replace("N", str(number))}) == (f"==2.{number}", [])


def test_name_alone_leaves_the_version_to_other_files(read):
    assert read({"src/requirements.txt": "torch", "setup.cfg": "[options]\ninstall_requires = torch<2"}) == ("<2", [])


def test_commit_leaves_the_version_open(read):
    files = {"src/requirements.txt": "git+https://example.com/hf/peft.git@4c611f4", R: "peft==0.3.0"}
    assert read(files, "peft") == ("", [])

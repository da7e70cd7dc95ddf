import pytest
from samples import BOTH, LOAD, places

import torchlint
from torchlint.config.pins import versions_for
from torchlint.library.versions import Before, Share, Versions
from torchlint.source.workspace import Workspace

JSON = ("--output-format", "json")


def test_nearest_file_decides(project, cli):
    project("pyproject.toml", "[tool.torchlint]\nignore = ['TL301']\nexclude = ['vendor']\n")
    project("other/pyproject.toml", "[project\n")
    project("own/torchlint.toml", "\ufeffselect = ['TL3']\r\n")
    for name in ("a.py", "other/b.py", "own/c.py", "vendor/d.py"):
        project(name, BOTH)
    assert places(cli("check", *JSON)) == [("a.py", 3, "TL101"), ("b.py", 3, "TL101"), ("c.py", 2, "TL301")]


def test_command_line_overrides_the_file(project, cli):
    project("torchlint.toml", "ignore = ['TL301']\n")
    project("ci.toml", "select = ['TL301']\n")
    project("a.py", BOTH)
    for flags in (["--select", "TL301"], ["--config", "ci.toml"], ["--isolated", "--ignore", "TL1"]):
        assert places(cli("check", *JSON, *flags)) == [("a.py", 2, "TL301")]


def test_per_file_ignores(project, cli):
    project("torchlint.toml", "[per-file-ignores]\n'tests/*' = ['TL3']\n'conf*.py' = ['ALL']\n")
    for name in ("a.py", "tests/deep/b.py", "src/config.py"):
        project(name, LOAD)
    assert places(cli("check", *JSON)) == [("a.py", 2, "TL301")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ignroe = []", "unknown key `ignroe`; did you mean `ignore`?"),
        ("per_file_ignores = {}", "did you mean `per-file-ignores`?"),
        ("src = ['lib']", "did you mean `source-roots`?"),
        ("select = ['move-after-devicemap']", "did you mean `move-after-device-map`?"),
        ("select = 'TL1'", "`select` must be a list of strings"),
        ("versions = {pytorch = '2.1'}", "did you mean `torch`?"),
        ("versions = {torch = 2.10}", "`versions.torch` must be a version or a range in quotes"),
        ("select = [", "Invalid value"),
    ],
)
def test_bad_configuration_names_the_cause(project, cli, text, message):
    project("torchlint.toml", text)
    project("a.py", "")
    result = cli("check")
    assert result.exit_code == 2
    assert "torchlint.toml: " in result.stderr
    assert message in result.stderr


def test_configured_versions_beat_pins(project):
    project("requirements.txt", "transformers==5.2.0\n")
    project("torchlint.toml", "[versions]\ntransformers = '4.41'\n")
    project("a.py", "from transformers import AutoModel\nAutoModel.from_pretrained('m', load_in_4bit=True).cuda()\n")
    assert [finding.severity for finding in torchlint.check(".", select=["TL2"])] == ["error"]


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
    ("allowed", "share"),
    [("<2.1", Share.ALL), ("<=2.1", Share.SOME), (">2.0", Share.SOME), ("==2.1.*", Share.NONE), (">1,<2", Share.ALL)],
)
def test_share_of_a_range(allowed, share):
    assert Versions({"torch": allowed}).share(Before("torch", "2.1")) is share


def test_bad_pattern_is_a_usage_error(project, cli):
    project("a.py", "")
    result = cli("check", "--exclude", "[z-a]")
    assert (result.exit_code, "invalid file pattern" in result.stderr) == (2, True)

import pytest
from samples import BOTH, LOAD, places

import torchlint
from torchlint.library.core.versions import Before, Share, Versions

JSON = ("--output-format", "json")


def test_nearest_file_decides(project, cli):
    project("pyproject.toml", "[tool.torchlint]\nignore = ['TL301']\nexclude = ['vendor']\n")
    project("other/pyproject.toml", "[project\n")
    project("own/torchlint.toml", "\ufeffselect = ['TL3']\r\n")
    for name in ("a.py", "other/b.py", "own/c.py", "vendor/d.py"):
        project(name, BOTH)
    assert places(cli("check", *JSON)) == [("a.py", 3, "TL101"), ("b.py", 3, "TL101"), ("c.py", 2, "TL301")]


@pytest.mark.parametrize("name", ["pyproject.toml", "torchlint.toml"])
def test_file_that_powershell_wrote(project, cli, name):
    project(name, "[tool.torchlint]\r\nignore = ['TL301']\r\n".encode("utf-16"))
    project("a.py", BOTH)
    assert places(cli("check", *JSON)) == [("a.py", 3, "TL101")]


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
    ("allowed", "share"),
    [
        ("<2.1", Share.ALL),
        ("<=2.1", Share.SOME),
        (">2.0", Share.SOME),
        ("==2.1.*", Share.NONE),
        (">1,<2", Share.ALL),
        ("==1.8 || ==2.0.1", Share.ALL),
        ("==1.8 || >=2.2", Share.SOME),
        (">=2,!=2.0.*", Share.NONE),
    ],
)
def test_share_of_a_range(allowed, share):
    assert Versions({"torch": allowed}).share(Before("torch", "2.1")) is share


def test_bad_pattern_is_a_usage_error(project, cli):
    project("a.py", "")
    result = cli("check", "--exclude", "[z-a]")
    assert (result.exit_code, "invalid file pattern" in result.stderr) == (2, True)


def test_source_root_that_is_missing_is_named_once(project, cli):
    project("torchlint.toml", "source-roots = ['lbi']")
    project("a.py", "")
    project("b.py", "")
    for _ in ("checked", "cached"):
        result = cli("check")
        assert (result.exit_code, result.stderr.count("lbi: `source-roots` lists it")) == (0, 1)
    project("lbi/c.py", "")
    assert "source-roots" not in cli("check").stderr

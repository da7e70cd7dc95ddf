"""What `check` finds and says about pins."""

import pytest
from samples import notebook, places

COMPILES = "import torch\nfast = torch.compile(print)\n"
JSON = ("--output-format", "json")


def block(*dependencies):
    return f"#!/usr/bin/env python\n# /// script\n#\n# dependencies = {list(dependencies)}\n# ///\n"


@pytest.fixture
def codes(cli):
    return lambda *arguments, **options: [code for _, _, code in places(cli("check", *JSON, *arguments, **options))]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("requirements.txt", "numpy\ntorch==1.x", "requirements.txt:2: can't tell which versions `torch==1.x` allows"),
        ("requirements.txt", "torch 1.8 or later", "can't tell which versions `torch 1.8 or later` allows"),
        ("requirements.txt", "torch==1.8 torchvision==0.9", "can't tell which versions"),
        ("requirements.txt", "torch=>1.8\x1b[2J", "`torch=>1.8\\x1b[2J`"),
        ("requirements.txt", "torch==1.8\ntorch>=2", ":2: no version fits `torch==1.8` and `torch>=2`"),
        ("requirements.txt", "-r base.txt", "requirements.txt:1: `base.txt` can't be read"),
        ("requirements.txt", b"six\n" + "torch==1.8".encode("utf-16"), "save it as UTF-8"),
        ("pyproject.toml", "tool.poetry.dependencies.torch = 'newest'", "can't tell which versions `torch newest`"),
        ("pyproject.toml", "[project]\ndependencies = ['torch==1.8'", "its pins are ignored: it is not valid TOML"),
        ("environment.yml", "dependencies:\n\t- pytorch=1.8", "it is not valid YAML (at line 2)"),
        ("Pipfile.lock", '{"default": {"torch": {"version": "==1.8"', "it is not valid JSON"),
        ("setup.cfg", "install_requires = torch==1.8", "it is not a valid configuration file"),
        ("setup.py", "setup(install_requires=[f'torch=={pick()}'])", "setup.py:1: can't tell which versions"),
    ],
)
def test_pin_that_is_not_understood_is_told_once(project, cli, name, text, message):
    project(name, text)
    project("a.py", COMPILES)
    project("job/b.py", COMPILES)
    for _ in ("analyzed", "cached"):
        result = cli("check")
        assert (result.exit_code, result.stderr.count("\n")) == (0, 1)
        assert result.stderr.startswith(f"warning: {name}")
        assert message in result.stderr


def test_nothing_is_told_of_what_does_not_count(project, cli):
    project("torchlint.toml", "versions.torch = '2.1'")
    project("requirements.txt", "torch==1.x\nnumpy=>1")
    project("pyproject.toml", "[project")
    project("a.py", COMPILES)
    assert cli("check").stderr == ""


def test_verbose_says_where_each_version_came_from(project, cli):
    project("torchlint.toml", "versions.peft = '0.4'")
    project("requirements.txt", "-c constraints.txt\ntorch>=2\ngit+https://example.com/hf/transformers")
    project("constraints.txt", "torch<2.3")
    project("a.py", "")
    project("b.py", "")
    project("c.py", block("torch==2.4.1"))
    for _ in ("analyzed", "cached"):
        assert cli("check", "--verbose").stderr.splitlines() == [
            "3 files: peft ==0.4.*, from the `versions` setting",
            "2 files: torch <2.3,>=2, from constraints.txt:1, requirements.txt:2",
            "3 files: transformers in any version, from requirements.txt:3",
            "c.py: torch ==2.4.1, from c.py",
        ]


def test_verbose_says_when_a_pin_is_beyond_the_signatures(project, cli):
    project("a.py", block("torch>=9"))
    assert cli("check", "--verbose").stderr.endswith("so unknown-keyword reports typos only)\n")


def test_cache_follows_every_file_that_counts(project, codes, tmp_path):
    project("src/a.py", COMPILES)
    (tmp_path / "requirements").mkdir()
    assert codes() == []
    project("requirements/base.in", "torch==1.13.1\n-c ../shared/pins")
    assert codes() == ["TL803"]
    project("requirements/base.in", "torch\n-c ../shared/pins")
    assert codes() == []
    project("shared/pins", "torch<2")
    assert codes() == ["TL803"]
    project("src/Pipfile", "packages.torch = '>=2'")
    assert codes() == []


def test_script_metadata_is_read_from_the_text_that_is_checked(project, codes):
    project("requirements.txt", "torch==1.8")
    project("a.py", block("torch>=2") + COMPILES)
    assert codes() == []
    for dependency, expected in (("torch<2", ["TL803"]), ("torch", []), ("rich", ["TL803"])):
        text = (block(dependency) + COMPILES).replace("\n", "\r\n")
        assert codes("--stdin-filename", "a.py", input=text) == expected


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("%pip install -q numpy \\\n  'torch==2.1.0'", []),
        ("if colab:\n    !pip install torch==2.1.0", []),
        ("# !pip install torch==2.1.0", ["TL803"]),
        ("!pip install torch 'torch>=1' torch=={version}", ["TL803"]),
    ],
)
def test_notebook_that_installs_its_own_version(project, codes, cell, expected):
    project("requirements.txt", "torch==1.8")
    project("a.ipynb", notebook(cell, COMPILES))
    assert codes() == expected

"""What `diagnose` says when the evidence is thin, and what it must not say."""

import pytest
from pasting import FORMS, written
from samples import LOAD

from torchlint.cli.output import FORMATS

NO_CUDA = "RuntimeError: Attempting to deserialize object on a CUDA device but torch.cuda.is_available() is False."
LOADING = ("/x/a.py", 2, "<module>", LOAD.splitlines()[1])
SHAPES = "def inner(x):\n    return x.view(3)\n\ndef outer(x):\n    return inner(x)\n\nouter(data)\n"


@pytest.mark.parametrize("form", FORMS)
def test_unknown_error_gets_the_innermost_own_frame(project, causes, form):
    project("app/a.py", SHAPES)
    project("app/module.py", "def call():\n    return run()\n")
    text = written(
        "RuntimeError: Sparse tensors have no strides",
        ("/x/app/a.py", 7, "<module>", "outer(data)"),
        ("/x/app/a.py", 5, "outer", "return inner(x)"),
        ("/x/app/a.py", 2, "inner", "return x.view(3)"),
        ("/env/site-packages/torch/nn/module.py", 2, "call", "return run()"),
    )
    assert causes(FORMS[form](text)) == [("not recognized", "unknown-error", "a.py", 2)]
    assert "have no strides" in causes.found[0]["message"]


@pytest.mark.parametrize(
    ("call", "expected"),
    [("torch.nn.functional.softmax", ("shown", "unknown-keyword")), ("plot", ("not recognized", "unknown-error"))],
)
def test_everyday_error_is_known_only_where_a_rule_explains_it(project, causes, call, expected):
    project("a.py", f"import torch\n{call}(x, axis=1)\n")
    text = written(
        "TypeError: f() got an unexpected keyword argument 'axis'", ("a.py", 2, "<module>", f"{call}(x, axis=1)")
    )
    assert causes(text) == [(*expected, "a.py", 2)]


def test_same_rule_elsewhere_is_not_blamed(project, causes):
    project("a.py", LOAD + "def restore(**options):\n    return torch.load('b.pt', **options)\n")
    text = written(NO_CUDA, ("/x/a.py", 4, "restore", "return torch.load('b.pt', **options)"))
    assert causes(text) == [("suspected", "checkpoint-from-another-device", "a.py", 4)]


def test_silenced_finding_is_still_the_cause(project, causes):
    project("a.py", "# torchlint: ignore-file\n" + LOAD)
    project("torchlint.toml", "ignore = ['TL301']")
    assert causes(written(NO_CUDA, LOADING)) == [("shown", "load-without-map-location", "a.py", 3)]


def test_project_that_ran_as_an_installed_package(project, causes):
    project("src/kit/a.py", LOAD)
    text = written(NO_CUDA, ("/env/lib/python3.10/site-packages/kit/a.py", *LOADING[1:]))
    assert causes(text) == [("shown", "load-without-map-location", "a.py", 2)]


@pytest.mark.parametrize("text", [NO_CUDA, NO_CUDA.partition(": ")[2], written(NO_CUDA, ("/x/b.py", 1, "f", "g()"))])
def test_with_no_frame_of_the_project_a_finding_is_only_suspected(project, causes, text):
    project("a.py", LOAD)
    assert causes(text) == [("suspected", "load-without-map-location", "a.py", 2)]
    assert "No frame of the traceback is in this project" in causes.remarks


def test_line_that_has_been_rewritten_is_pointed_out(project, causes):
    project("a.py", SHAPES)
    assert causes(written("KeyError: 1", ("/x/a.py", 6, "outer", "return other(x)")))[0][2:] == ("a.py", 5)
    assert "no longer has the line" in causes.remarks


def test_suspicion_comes_with_what_is_known(project, causes):
    project("a.py", "import torch\nmask = torch.ones(2)\nmystery(mask)\n")
    error = "RuntimeError: Expected all tensors to be on the same device, but found cuda:0 and cpu!"
    assert causes(written(error, ("a.py", 3, "<module>", "mystery(mask)"))) == [
        ("suspected", "mixed-devices", "a.py", 3)
    ]
    assert [step["message"] for step in causes.found[0]["trace"]] == ["the device of `mask` is the CPU"]


def test_error_in_a_loaders_worker_is_placed_in_the_dataset(project, causes):
    project("a.py", "def get(i):\n    return rows[i].cuda()\nfor batch in loader:\n    pass\n")
    caught = "RuntimeError: Caught RuntimeError in DataLoader worker process 0."
    outer = written(caught, ("a.py", 3, "<module>", "for batch in loader:"))
    error = "RuntimeError: Cannot re-initialize CUDA in forked subprocess."
    inner = written(error, ("a.py", 2, "get", "return rows[i].cuda()"))
    assert causes(f"{outer}Original {inner}") == [("suspected", "cuda-in-loader", "a.py", 2)]


def test_file_that_does_not_parse_still_has_its_frame(project, causes):
    project("a.py", LOAD + "def broken(:\n")
    assert causes(written(NO_CUDA, LOADING)) == [("suspected", "checkpoint-from-another-device", "a.py", 2)]


@pytest.mark.parametrize("output_format", FORMATS)
def test_every_format_says_how_sure_it_is_and_keeps_the_paste_inert(project, cli, output_format):
    project("a.py", LOAD)
    log = project("log.txt", written("ValueError: \x1b]0;x\x07 ##[error]y", ("/x/b.py", 1, "f", "g()")))
    output = cli("diagnose", str(log), "--output-format", output_format).output
    assert ("not recognized: ValueError" in output, "\x1b" in output, "##[" in output) == (True, False, False)
    assert "shown: " in cli("diagnose", "-", "--output-format", output_format, input=written(NO_CUDA, LOADING)).stdout


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_text_with_a_byte_order_mark(project, cli, encoding):
    project("a.py", LOAD)
    text = written(NO_CUDA, LOADING)
    data = ("\ufeff" + text.replace("\n", "\r\n")).encode(encoding)
    project("error.txt", data)
    expected = cli("diagnose", input=text).stdout
    assert "shown: " in expected
    assert cli("diagnose", "error.txt").stdout == cli("diagnose", input=data).stdout == expected


@pytest.mark.parametrize("data", [b"", b"it doesn't work", written(NO_CUDA, LOADING).encode("utf-16-le")])
def test_input_with_no_traceback(project, cli, data):
    result = cli("diagnose", input=data)
    assert (result.exit_code, "found no traceback" in result.stderr) == (2, True)

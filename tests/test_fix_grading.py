"""Which of the project's files decide whether a fix is safe. tests/safe_fixes has the programs that are run."""

import json

import pytest
from samples import notebook

import torchlint

RESTORE = """\
import torch
model = torch.nn.Linear(2, 2)
saved = torch.load("a.pt")
model.load_state_dict(saved["model"])
"""
READER = 'from tools.restore import saved\nprint(saved["mean"])\n'


def grades(path, **options):
    return [finding.fix.applicability for finding in torchlint.check(path, **options) if finding.fix]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("main.py", READER),
        ("scripts/old/main.py", READER),
        ("main.ipynb", notebook("import os", READER)),
        ("main.py", 'from tools.restore import (\n    model,\n    saved as kept,\n)\nprint(kept["mean"])\n'),
        ("main.py", 'from tools.restore import *\nprint(saved["mean"])\n'),
        ("main.py", 'import os, tools.restore as r\nprint(r.saved["mean"])\n'),
        ("main.py", 'import importlib\nr = importlib.import_module("tools.restore")\nprint(r.saved["mean"])\n'),
        ("tools/show.py", 'from . import restore\nprint(restore.saved["mean"])\n'),
        ("main.py", "try:\n    import tools.restore\nexcept Exception:\n    pass\n"),
        ("main.py", "from tools.restore import saved\nprint(saved[\n"),
    ],
)
def test_an_importer_makes_the_fix_unsafe(name, content, project):
    file = project("tools/restore.py", RESTORE)
    assert grades(file) == ["safe"]
    project(name, content)
    assert grades(file) == ["unsafe"]


@pytest.mark.parametrize(
    "files",
    [
        {"main.py": "from tools.restore import model\nsaved = {}\nprint(saved, model)\n"},
        {"main.py": 'from tools.restore import saved\nprint(saved["model"].keys())\n'},
        {"main.py": "import tools.restore\nfrom other import saved\nprint(saved)\n", "other.py": "saved = 1\n"},
        {"env/pyvenv.cfg": "", "env/main.py": READER},
    ],
)
def test_other_files_leave_the_fix_safe(files, project):
    for name, content in files.items():
        project(name, content)
    assert grades(project("tools/restore.py", RESTORE)) == ["safe"]


def test_a_name_is_followed_through_the_files_that_pass_it_on(project):
    project("tools/__init__.py", "from .restore import saved as checkpoint\n")
    project("main.py", 'from tools import checkpoint\nprint(checkpoint["mean"])\n')
    assert grades(project("tools/restore.py", RESTORE)) == ["unsafe"]


def test_a_new_or_edited_importer_outdates_the_cached_grade(project, cli):
    def grade():
        (finding,) = json.loads(cli("check", "--output-format", "json", "tools/restore.py").stdout)
        return finding["fix"]["applicability"]

    project("tools/restore.py", RESTORE)
    assert [grade(), grade()] == ["safe", "safe"]
    project("scripts/main.py", READER)
    assert grade() == "unsafe"
    project("scripts/main.py", "import tools.restore, compat\n")
    project("scripts/compat.py", "")
    assert grade() == "safe"
    project("scripts/compat.py", "import torch\ntorch.load = print\n")
    assert grade() == "unsafe"


def test_with_too_many_importers_only_a_script_block_stays_safe(project):
    for number in range(41):
        project(f"user{number}.py", "import tools.restore\n")
    guarded = 'if __name__ == "__main__":\n' + "".join(f"    {line}\n" for line in RESTORE.splitlines())
    assert grades(project("tools/restore.py", RESTORE)) == ["unsafe"]
    assert grades(project("tools/restore.py", guarded)) == ["safe"]


def test_a_function_that_nothing_calls_has_unknown_arguments(project):
    helper = "import torch\ndef resume(model):\n    model.load_state_dict(torch.load('a.pt'))\n"
    assert grades(project("a.py", helper)) == ["unsafe"]
    assert grades(project("a.py", helper + "resume(torch.nn.Linear(2, 2))\n")) == ["safe"]


def test_the_result_that_a_cell_shows_is_a_use(project):
    assert grades(project("a.ipynb", notebook(RESTORE, "saved.keys()"))) == ["safe"]
    assert grades(project("a.ipynb", notebook(RESTORE, "saved"))) == ["unsafe"]


def test_remote_code_may_read_the_old_keyword(project):
    project("requirements.txt", "transformers==5.0.0\n")
    load = "import transformers\ntransformers.AutoModel.from_pretrained('m', torch_dtype='auto'{})\n"
    assert grades(project("a.py", load.format(""))) == ["safe"]
    assert grades(project("a.py", load.format(", trust_remote_code=True"))) == ["unsafe"]


def test_a_move_to_the_current_gpu_is_not_one_to_the_first(project):
    move = "import transformers, setup\ntransformers.AutoModel.from_pretrained('m', device_map='auto').cuda()\n"
    project("setup.py", "")
    assert grades(project("a.py", move)) == ["safe"]
    project("setup.py", "import torch\ntorch.cuda.set_device(1)\n")
    assert grades(project("a.py", move), select=["TL201"]) == ["unsafe"]


@pytest.mark.parametrize(
    "model",
    [
        "nn.Sequential(*[getattr({}, name)() for name in sys.argv])",
        "nn.Sequential(*list({}.resnet18().children())[:-1])",
        "nn.Sequential({}.SHARED)",
    ],
)
@pytest.mark.parametrize(("package", "grade"), [("torchvision.models", "safe"), ("zoo", "unsafe")])
def test_an_unseen_submodule_may_come_from_any_imported_package(model, package, grade, project):
    project("parts.py", f"import sys, {package}\nfrom torch import nn\nmodel = {model.format(package)}\n")
    restore = "import torch\nfrom parts import model\nmodel.load_state_dict(torch.load('a.pt'))\n"
    assert grades(project("a.py", restore)) == [grade]


def test_only_a_patch_in_the_same_process_counts(project):
    project("compat.py", "import torch\ntorch.load = print\n")
    file = project("restore.py", RESTORE)
    assert grades(file) == ["safe"]
    project("setup.py", "import compat\n")
    project("main.py", "import setup, restore\n")
    assert grades(file) == ["unsafe"]


def test_the_weights_of_a_model_that_is_built_by_name_are_not_guessed(project):
    project("requirements.txt", "torchvision==0.20.0\n")
    code = "import torchvision\ntorchvision.models.get_model('fcn_resnet50', pretrained=True)\n"
    assert [(each.name, each.fix) for each in torchlint.check(project("a.py", code))] == [("deprecated-api", None)]

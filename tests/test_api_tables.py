"""Holds the tables of changed API, and the signatures, against the installed libraries."""

import importlib.metadata
import inspect
import pkgutil
import re
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
import torch
import transformers
from packaging.version import Version

from torchlint.library.core.changes import Standing
from torchlint.library.core.keywords import is_near_miss, keywords_of, known_functions
from torchlint.library.core.specs import all_packages
from torchlint.library.core.versions import Before, Share, Versions, with_companions

LIBRARIES = ("torch", "transformers", "peft")
INSTALLED = Versions({name: "==" + importlib.metadata.version(name).partition("+")[0] for name in LIBRARIES})
CHANGED_ARGUMENTS = [change for package in all_packages() for change in package.changed_arguments]
NAMES = [change for each in all_packages() for change in each.changed_names.values() if change.library in LIBRARIES]
A = torch.eye(2)
# A function that warns in its body has to be called properly. The others warn before they look at their arguments.
ARGUMENTS = {
    "lu_solve": lambda: (A, *torch.linalg.lu_factor(A)),
    "triangular_solve": lambda: (A, A),
    "ger": lambda: (A[0], A[0]),
    "range": lambda: (1, 2),
    "set_default_tensor_type": lambda: (torch.FloatTensor,),
    "weight_norm": lambda: (torch.nn.Linear(2, 2),),
    "make_functional": lambda: (torch.nn.Linear(2, 2),),
    "jvp": lambda: (torch.sin, (A,), (A,)),
    "sdp_kernel": tuple,
    "is_compiling": tuple,
}


def find(name):
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            module, _, member = name.rpartition(".")  # a function may hide the module that it is from
            return getattr(pkgutil.resolve_name(module), member, None) or pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        return None


def having(*standings):
    return pytest.mark.parametrize(
        "change", [c for c in NAMES if c.standing(INSTALLED) in standings], ids=lambda c: c.name
    )


def deprecations(call):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.set_warn_always(True)
        try:
            call()
        except (TypeError, ValueError, AttributeError, AssertionError, RuntimeError):
            pass
        finally:
            torch.set_warn_always(False)
    return [each for each in caught if re.search("deprecated|renamed|removed|explicitly", str(each.message))]


@having(Standing.REMOVED)
def test_removed_name_is_gone(change):
    if found := find(change.name):
        with pytest.raises(RuntimeError, match="removed"):
            found(A, A)


@having(Standing.FINE, Standing.PRIVATE)
def test_other_name_is_there(change):
    assert find(change.name) is not None


@having(Standing.DEPRECATED, Standing.SUPERSEDED, Standing.REMOVED)
def test_successor_is_there(change):
    assert change.advice or change.successor
    assert change.successor is None or find(change.successor) is not None


@having(Standing.PRIVATE)
def test_private_name_is_its_twin(change):
    private, public = find(change.name), find(change.successor)
    assert private is public or private.__bases__ == (public,)


@having(Standing.DEPRECATED, Standing.SUPERSEDED)
def test_deprecated_name_warns_unless_it_is_quiet(change):
    name = change.name.rpartition(".")[2]
    arguments = ARGUMENTS.get(name, lambda: (A,))()
    assert bool(deprecations(lambda: find(change.name)(*arguments))) != change.is_quiet


@pytest.mark.parametrize(
    ("keyword", "call"),
    [
        ("use_reentrant", lambda: find("torch.utils.checkpoint.checkpoint")(torch.sin, A)),
        ("use_reentrant", lambda: find("torch.utils.checkpoint.checkpoint_sequential")([torch.sin], 1, A)),
        ("size_average", lambda: torch.nn.MSELoss(size_average=False)),
        ("reduce", lambda: torch.nn.functional.l1_loss(A, A, reduce=False)),
        ("volatile", lambda: torch.autograd.Variable(A, volatile=True)),
    ],
)
def test_deprecated_argument_warns(keyword, call):
    assert {each.standing(INSTALLED) for each in CHANGED_ARGUMENTS if each.keyword == keyword} == {Standing.DEPRECATED}
    assert any(keyword in str(each.message) for each in deprecations(call))


def test_loading_arguments(tmp_path):
    config = transformers.GPT2Config(n_layer=1, n_head=1, n_embd=4, vocab_size=4, n_positions=4)
    transformers.GPT2Model(config).save_pretrained(tmp_path)
    for change in (each for each in CHANGED_ARGUMENTS if each.name.endswith("from_pretrained")):
        if change.standing(INSTALLED) is Standing.REMOVED:
            with pytest.raises(TypeError, match=change.keyword):
                transformers.AutoModel.from_pretrained(tmp_path, **{change.keyword: False})
        else:
            model = transformers.AutoModel.from_pretrained(tmp_path, **{change.keyword: torch.float16})
            assert model.dtype == torch.float16


def installed_keywords(function):
    series = Version(torch.__version__)
    return {
        keyword
        for keyword, (added, removed) in keywords_of(function).items()
        if Version(added or "0") <= series < Version(removed or "99")
    }


def test_signatures_of_python_functions():
    compared = {}
    for name in (each for each in known_functions() if each.startswith("torch.")):
        found = find(name)
        function = inspect.unwrap(found.__init__ if inspect.isclass(found) else found)
        if inspect.isfunction(function):
            parameters = inspect.signature(function).parameters.values()
            named = {each.name for each in parameters if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)}
            if all(each.kind is not each.VAR_KEYWORD for each in parameters):
                compared[name] = (named - {"self"}) ^ installed_keywords(name)
    assert len(compared) > 500
    assert {name: difference for name, difference in compared.items() if difference} == {}


def test_no_release_has_added_a_near_miss_of_an_older_keyword():
    pairs = [
        (new, old)
        for keywords in map(keywords_of, known_functions())
        for new, (added, _) in keywords.items()
        for old, (since, _) in keywords.items()
        if added and Version(since or "0") < Version(added)
    ]
    assert len(pairs) > 4_000
    assert [pair for pair in pairs if is_near_miss(*pair)] == []


def test_signatures_take_what_the_operator_samples_pass():
    from torch.testing._internal.common_methods_invocations import op_db

    compared = {}
    for operator in op_db:
        name = f"torch.{operator.name}"
        if keywords_of(name) and operator.op is find(name) and torch.float32 in operator.dtypes:
            samples = zip(range(20), operator.sample_inputs("cpu", torch.float32), strict=False)
            compared[name] = {keyword for _, sample in samples for keyword in sample.kwargs} - installed_keywords(name)
    assert len(compared) > 300
    assert {name: missing for name, missing in compared.items() if missing} == {}


@pytest.mark.parametrize(
    ("pins", "releases", "share"),
    [
        ({"torch": "==1.12.1"}, Before("torchvision", "0.13"), Share.NONE),
        ({"torch": "==1.12.1"}, Before("torchvision", "0.14"), Share.ALL),
        ({"torch": ">=1.13"}, Before("torchvision", "0.17"), Share.SOME),
        ({"torchvision": "==0.15.2"}, Before("torch", "2.0"), Share.NONE),
        ({"torchvision": "==0.15.2"}, Before("torch", "2.1"), Share.ALL),
        ({"torch": "==2.4.0", "torchvision": "==0.10.0"}, Before("torchvision", "0.13"), Share.ALL),
    ],
)
def test_torch_and_torchvision_pin_each_other(pins, releases, share):
    assert with_companions(Versions(pins)).share(releases) is share


@pytest.mark.installs
def test_torchvision_entries_against_its_source(tmp_path):
    """It doesn't import beside the CPU build of torch."""
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
    subprocess.run([*pip, "--target", tmp_path / "torchvision/0.28.0", "torchvision==0.28.0"], check=True)
    script = Path(__file__).parents[1] / "scripts/check_api_history.py"
    done = subprocess.run([sys.executable, script, tmp_path], capture_output=True, text=True)
    assert (done.returncode, done.stdout.strip(), done.stderr) == (0, "", "")

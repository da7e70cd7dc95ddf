"""The spec files against their schema and the installed packages, and the registry that gives them models."""

import inspect
import re
from importlib.util import find_spec

import pytest
from spec_rows import lookup

import torchlint
from torchlint.detectors.registration import full_registry
from torchlint.library.core import specs
from torchlint.library.core.registry import RegisteredTwice, Registry
from torchlint.library.core.schema import SpecError
from torchlint.library.core.specs import all_packages, read_package, spec_of, usual_spelling
from torchlint.library.dispatch.assembly import register_models
from torchlint.library.events import Called

# Names that only other releases have, and a function that is modelled as a method.
ELSEWHERE = {"transformers.AdamW", "peft.prepare_model_for_int8_training", "typing.override", "torch.Tensor.bucketize"}
ELSEWHERE |= {"transformers.ACT2FN"}  # the usual spelling of `transformers.activations.ACT2FN`
ROWS = [row for each in all_packages() for row in (*each.named.values(), *(row for _, row in each.patterns))]
NAMES = sorted({name for each in all_packages() for name in each.named} | set(full_registry().modelled_functions()))
INSTALLED = [name for name in NAMES if name not in ELSEWHERE and find_spec(name.partition(".")[0])]


def test_all_that_is_named_exists():
    assert len(INSTALLED) > 700
    assert [name for name in INSTALLED if lookup(name) is None] == []


def test_parameters_are_the_first_of_the_signature():
    wrong, compared = {}, 0
    for spec in (spec for spec in map(spec_of, INSTALLED) if spec.parameters):
        try:
            signature = inspect.signature(lookup(spec.name))
        except ValueError:  # it is native, and its docstring starts with its signature
            listed = re.search(r"\w+\((.*?)\)", lookup(spec.name).__doc__, re.DOTALL)[1]
            actual = re.findall(r"(?:^|,)\s*(\w+)", listed)
        else:
            actual = [name for name in signature.parameters if name != "self"]
        compared += 1
        if tuple(actual[: len(spec.parameters)]) != spec.parameters:
            wrong[spec.name] = actual
    assert wrong == {} and compared > 60


def test_classes_are_recognized_under_their_defining_module():
    modelled = (name for name in INSTALLED if full_registry().model_of(spec_of(name)) and inspect.isclass(lookup(name)))
    defined_as = {
        f"{lookup(name).__module__}.{lookup(name).__name__}"
        for name in modelled
        if name.startswith(("torch.", "transformers.", "peft.", "accelerate."))
    }
    assert {name for name in defined_as if not full_registry().model_of(spec_of(usual_spelling(name)))} == set()


@pytest.mark.parametrize(
    "longer",
    [
        "torch.nn.modules.linear.Linear",
        "torch.optim.adamw.AdamW",
        "torch.utils.data.dataloader.DataLoader",
        "torch.distributed.distributed_c10d.all_reduce",
        "transformers.models.gpt2.modeling_gpt2.GPT2LMHeadModel",
        "accelerate.big_modeling.init_empty_weights",
        "peft.mapping_func.get_peft_model",
    ],
)
def test_an_alias_is_the_same_object(longer):
    assert usual_spelling(longer) != longer and lookup(usual_spelling(longer)) is lookup(longer) is not None


def test_every_row_has_its_model_and_every_model_a_row():
    families = {row[key] for row in ROWS for key in ("model", "returns") if key in row}
    assert families == set(full_registry().families())
    assert all(full_registry().instance_of(spec_of(name)) for name in NAMES if spec_of(name).instance)


def test_patterns_compile_and_stay_in_their_package():
    for package in (each for each in all_packages() if each.name != "stdlib"):
        patterns = [pattern for pattern, _ in (*package.aliases, *package.patterns)]
        assert all(re.compile(each) and each.startswith(package.name) for each in patterns)
        assert all(name.startswith(f"{package.name}.") for name in (*package.named, *package.changed_names))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[[api]]\nnames = "f"\nreturn = "module"', "lib.toml, [[api]] number 1: unknown key `return`"),
        ('[[api]]\nnames = "f"\nreturns = "model"', "`returns` can't be 'model'"),
        ('[[api]]\nnames = "f"\nreads_arrays = true', "`reads_arrays` can't be True"),
        ('[[api]]\nnames = ["f"]', "`names` must be a string"),
        ('[[api]]\nreturns = "module"', "needs either `names` or a `pattern`"),
        (
            '[[api]]\nnames = "f"\nrank = 1\n[[api]]\nnames = "g f"\nrank = 2',
            "number 2: `lib.f` has its `rank` already",
        ),
        ('[[api]]\nnames = "f"\nreturns = "module"\nmodel = "layer"', "has both `returns` and a `model`"),
        ('[[change]]\nnames = "f"\nremoved = 2.1', "`removed` can't be 2.1"),
        ('[[change]]\nnames = "f"\nremoved = "two"', "`removed` must be a release"),
        ('[[change]]\nnames = "f"\nkeyword = "k"', "a change to an argument has a `pattern`"),
        ('[[api]]\nnames = "f"\ndevice = "cpu"', "`lib.f` has a `device`, and needs `returns`"),
        ('[[function]]\nnames = "f"', "a file has [[api]]"),
    ],
)
def test_a_bad_row_is_named(text, message):
    with pytest.raises(SpecError, match=re.escape(message)):
        read_package("lib", text)


@pytest.mark.parametrize(
    "register",
    [
        lambda registry: registry.function(print, "torch.load"),
        lambda registry: registry.function(print, "torch.zeros"),
        lambda registry: registry.family(print, "optimizer"),
        lambda registry: registry.method(print, "torch.nn.Module", "to"),
        lambda registry: registry.method(print, "torch.Tensor", "sum"),
        lambda registry: registry.instance(print, "layer"),
        lambda registry: [registry.on(Called, print) for _ in range(2)],
    ],
)
def test_a_second_model_is_refused(register):
    registry = Registry()
    register_models(registry)
    with pytest.raises(RegisteredTwice):
        register(registry)


PROGRAM = """
import torch
import {package}

model = torch.nn.Linear(2, 2).cuda()
x = torch.ones(2, 2)
{statement}
"""


@pytest.mark.parametrize(
    ("package", "row", "statement"),
    [
        ("zoo", 'returns = "module"', "zoo.f()(x.cuda())"),
        ("report", 'arguments = "unchanged"', "report.f(model); model(x)"),
        ("augment", 'returns = "tensor"\ndevice = "input"', "model(augment.f(x))"),
        ("reader", 'returns = "tensor"\ndevice = "cpu"', "model(reader.f('a.png'))"),
        (
            "maker",
            'returns = "tensor"\ndevice = "cpu"\nparameters = "n device"',
            "torch.nn.Linear(2, 2)(maker.f(2, 'cuda'))",
        ),
        ("files", 'returns = "tensor"\ndevice = "cpu"\nin = "known_files.Reader"', "model(files.Reader().f())"),
        ("checks", 'returns = "input"', "model(checks.f(x))"),
    ],
)
def test_a_row_teaches_a_function(package, row, statement, monkeypatch, tmp_path):
    def findings(name):
        code = PROGRAM.format(package=name, statement=statement.replace(package, name))
        return [each.name for each in torchlint.check_source(code, tmp_path / "main.py")]

    (file := tmp_path / "spec.toml").write_text(f'[[api]]\nnames = "f"\n{row}')
    monkeypatch.setitem(specs._files(), f"known_{package}", [file])
    assert (findings(package), findings(f"known_{package}")) == ([], ["device-mismatch"])

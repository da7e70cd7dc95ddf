"""Holds the shape rules against torch: each sample is written as an expression, which is both analyzed and run."""

import itertools
import re
import warnings
from pathlib import Path

import einops
import numpy
import pytest
import torch
from torch import nn
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_modules import module_db

from torchlint.flow.values.containers import Seq
from torchlint.library.core.specs import all_packages, spec_of, usual_spelling
from torchlint.project.index import Project
from torchlint.shapes.running import calls
from torchlint.shapes.running.exploring import find_faults
from torchlint.shapes.shape import CONTIGUOUS
from torchlint.shapes.values.applying import rule_of
from torchlint.shapes.values.tensors import Shaped
from torchlint.source import tree
from torchlint.source.workspace import Workspace

HEADER = "import einops, numpy, torch\nfrom torch import nn\nfrom elsewhere import hidden\n"
NAMES = {"einops": einops, "numpy": numpy, "torch": torch, "nn": nn, "hidden": lambda value: value}
SAMPLES_FOR_EACH = 20


class Unwritable(Exception):
    pass


def written(value):
    if isinstance(value, torch.Tensor):
        cast = {torch.bool: ".bool()", torch.int64: ".long()", torch.float32: ""}.get(value.dtype)
        if cast is None or value.layout != torch.strided or not value.numel():  # torch checks little of an empty one
            raise Unwritable
        return f"torch.zeros({tuple(value.shape)}){cast}"
    if isinstance(value, list | tuple):
        items = "".join(f"{written(each)}, " for each in value)
        return f"[{items}]" if isinstance(value, list) else f"({items})"
    if isinstance(value, int | float | str | torch.dtype | None) and repr(value) not in ("inf", "-inf", "nan"):
        return repr(value)
    raise Unwritable


def arguments(positional, keywords):
    return ", ".join([*map(written, positional), *(f"{key}={written(each)}" for key, each in keywords.items())])


def writable(write, samples):
    samples = list(itertools.islice(samples, 40))
    for sample in samples[:: len(samples) // SAMPLES_FOR_EACH + 1]:
        try:
            yield write(sample)
        except Unwritable:
            continue


def variants(expression):
    """As it is, with one tensor's shape hidden, and with one of its sizes or its rank changed."""
    yield expression
    for found in itertools.islice(re.finditer(r"torch\.zeros\((\(.*?\))\)", expression), 2):
        sizes = eval(found[1])
        changed = [(*sizes[:i], sizes[i] + 1, *sizes[i + 1 :]) for i in {len(sizes) // 3, len(sizes) - 1} if sizes]
        texts = [f"hidden({found[0]})", *(f"torch.zeros({each})" for each in (*changed, sizes[1:]))]
        for text in texts if sizes else ():
            yield expression[: found.start()] + text + expression[found.end() :]


def predicted(expressions, tmp_path):
    """The possible shapes of each result, or of its first part, and the faults."""
    workspace, found, faults = Workspace(), {}, {}
    source = workspace.parse(tmp_path / "samples.py", (HEADER + "\n".join(expressions)).encode())
    rows = {each.value: i for i, each in enumerate(e for e in source.module.body if isinstance(e, tree.ExprStmt))}

    def watch(m, node, value):
        value = (value.elements(m).items or [None])[0] if isinstance(value, Seq) else value
        if node in rows and isinstance(value, Shaped):
            found[rows[node]] = value.shapes(m)

    for fault in find_faults(Project(workspace, source, []), workspace, watch):
        if fault.misfit.raises and fault.misfit.is_certain:
            faults[rows[source.statement(fault.scene.site.node).value]] = fault.message
    return found, faults


def run(expression):
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            result = eval(expression, NAMES)
    except Exception as error:
        return error
    return result[0] if isinstance(result, tuple | list) and result else result


def fits(shape, result):
    pairs = zip(reversed(shape.sizes), reversed(result.shape), strict=False)
    has_rank = result.ndim == shape.rank or (shape.lead and result.ndim >= len(shape.sizes))
    is_laid_out = shape.layout != CONTIGUOUS or not isinstance(result, torch.Tensor) or result.is_contiguous()
    return has_rank and is_laid_out and all(own == real or not isinstance(own, int) for own, real in pairs)


def hold_against_torch(expressions, tmp_path):
    """Gives how many results were known in full, of how many, and how many errors were found, of how many."""
    expressions = list(dict.fromkeys(expressions))
    shapes, faults = predicted(expressions, tmp_path)
    wrong, known, results, errors = [], 0, 0, 0
    for i, expression in enumerate(expressions):
        result = run(expression)
        errors += isinstance(result, Exception)
        if isinstance(result, torch.Tensor | numpy.ndarray):
            results += "hidden" not in expression
            known += "hidden" not in expression and [each.sizes for each in shapes.get(i, ())] == [tuple(result.shape)]
            if i in faults or (i in shapes and not any(fits(each, result) for each in shapes[i])):
                wrong.append(f"{expression} is {tuple(result.shape)}: {faults.get(i) or [*map(str, shapes[i])]}")
    assert not wrong, "\n".join(wrong)
    return known, results, len(faults), errors


def operator_samples():
    for op in op_db:
        is_a_method = not hasattr(torch, op.name.partition(".")[0])
        if rule_of(spec_of(f"torch.Tensor.{op.name}" if is_a_method else f"torch.{op.name}")):
            dtype = torch.float32 if torch.float32 in op.supported_dtypes("cpu") else torch.int64

            def write(sample, name=op.name, is_a_method=is_a_method):
                if is_a_method:
                    return f"{written(sample.input)}.{name}({arguments(sample.args, sample.kwargs)})"
                return f"torch.{name}({arguments([sample.input, *sample.args], sample.kwargs)})"

            yield from writable(write, op.sample_inputs("cpu", dtype))


def module_samples():
    for info in module_db:
        name = info.module_cls.__name__
        if rule_of(spec_of(usual_spelling(f"{info.module_cls.__module__}.{name}"))):

            def write(sample, name=name):
                made, given = sample.constructor_input, sample.forward_input
                return f"nn.{name}({arguments(made.args, made.kwargs)})({arguments(given.args, given.kwargs)})"

            samples = info.module_inputs_func(info, "cpu", torch.float32, requires_grad=False, training=True)
            yield from writable(write, (each for each in samples if each.forward_input))


@pytest.mark.parametrize(
    ("samples", "least_known", "least_found"), [(operator_samples, 0.85, 0.2), (module_samples, 0.85, 0.4)]
)
def test_rules_agree_with_torchs_samples(samples, least_known, least_found, tmp_path):
    known, results, found, errors = hold_against_torch((each for one in samples() for each in variants(one)), tmp_path)
    assert results > 1000 and known >= least_known * results and found >= least_found * errors


def test_subscripts_agree_with_torch(tmp_path):
    keys = (
        "1 : 1: :-1 ::2 -9:9 None ... torch.zeros(2).long() torch.zeros(2,2).long() torch.zeros(3).bool() [0,1]".split()
    )
    subscripts = [", ".join(each) for count in (1, 2, 3) for each in itertools.product(keys, repeat=count)][::2]
    known, results, found, _ = hold_against_torch((f"torch.zeros(3, 4, 5)[{each}]" for each in subscripts), tmp_path)
    assert known > results / 2 and found > 20


def test_views_of_every_layout_agree_with_torch(tmp_path):
    orders = [f".permute{each}" for each in itertools.permutations(range(3))]
    steps = ["", *"[:,1:] [1:] [...,:2] [:1] [0] .relu() .clone() .float() .mul(2) .double()".split()]
    views = [".view(-1)", ".view(2, -1)", ".view(-1, 2)", ".flatten(0, 1).view(-1)"]
    starts = ["torch.zeros(2, 4, 6)", "torch.zeros(2, 1, 6)"]
    _, _, found, errors = hold_against_torch(map("".join, itertools.product(starts, orders, steps, views)), tmp_path)
    assert found > errors / 2


def test_patterns_and_arrays_agree_with_their_libraries(tmp_path):
    samples = [
        "einops.rearrange(torch.zeros((2, 5, 12)), 'b n (h d) -> (b h) n d', h=3)",
        "einops.rearrange(torch.zeros((2, 3, 8, 8)), 'b c (h p) (w q) -> b (h w) (p q c)', p=4, q=2)",
        "einops.rearrange(torch.zeros((2, 3, 4, 5)), 'b ... d -> b (...) d')",
        "einops.rearrange(torch.zeros((2, 3, 4)), '... d -> ... 1 d ()')",
        "einops.repeat(torch.zeros((1, 1, 4)), '1 1 d -> b 2 d', b=5)",
        "einops.reduce(torch.zeros((2, 3, 4)), 'b n d -> b d', 'mean')",
        "einops.einsum(torch.zeros((2, 3)), torch.zeros((3, 4)), 'one two, two three -> one three')",
        "torch.einsum('...ij,...jk->...ik', torch.zeros((2, 3, 4)), torch.zeros((1, 4, 5)))",
        "numpy.concatenate([torch.zeros((2, 3)).numpy(), numpy.ones((2, 1))], axis=1)",
        "numpy.expand_dims(numpy.array(torch.zeros((2, 3)).numpy()).T, axis=0).transpose(1, 2, 0)",
        "torch.from_numpy(numpy.random.normal(0, 1, (4, 6)).reshape(-1, 2, 3).astype('float32')[:, 0])",
    ]
    known, results, found, _ = hold_against_torch((each for one in samples for each in variants(one)), tmp_path)
    assert known == results and found > 10


def test_every_name_in_the_specs_has_its_code():
    code = "".join(each.read_text() for each in Path(calls.__file__).parents[1].rglob("*.py"))
    named = {name: spec_of(name) for package in all_packages() for name, row in package.named.items() if "sizes" in row}
    assert [name for name, spec in named.items() if not rule_of(spec) and f'"{spec.sizes[0]}"' not in code] == []

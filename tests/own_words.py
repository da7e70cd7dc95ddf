"""Rewrites that give a program the words that torchlint's own source contains, and keep its meaning."""

import argparse
import ast
import builtins
import keyword
import re
from functools import cache
from pathlib import Path

import rewriting

import torchlint

UNUSED = "unused_"
ANALYSIS = ("flow", "library", "detectors", "rules")
# They have decided findings, though the source needn't contain them.
TEMPTING = "Prenet dist trace onnx version has_feature train_step seed_all freeze_all local_rank localhost".split()


@cache
def words():
    """Those that stand alone in a string of the analysis, or in a dotted name there."""
    found = set(TEMPTING)
    for file in (each for folder in ANALYSIS for each in (Path(torchlint.__file__).parent / folder).rglob("*.py")):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Constant) and isinstance(node.value, str) and re.fullmatch(r"[\w.]+", node.value):
                found.update(node.value.split("."))
    return sorted(word for word in found if word.isidentifier() and not keyword.iskeyword(word))


@cache
def inherited_members():
    """A method or an attribute of such a name would override a library's, or be called by it."""
    import pytorch_lightning
    import torch
    import transformers

    bases = torch.nn.Module, torch.optim.SGD, transformers.PreTrainedModel, transformers.GenerationMixin
    instances = torch.nn.Linear(1, 1), torch.nn.Sequential(), torch.optim.SGD([torch.ones(1)])
    return {name for each in (*bases, *instances, pytorch_lightning.LightningModule) for name in dir(each)}


@cache
def library_members():
    """On a receiver that can't be told, such a name is evidence of what the receiver is."""
    import accelerate
    import numpy
    import torch

    kinds = torch.Tensor, torch.amp.GradScaler, torch.Generator, torch.utils.data.DistributedSampler, numpy.ndarray
    others = accelerate.Accelerator, argparse.ArgumentParser, numpy.random.RandomState, dict, list, str
    on_instances = {"module", "hf_device_map", "logits", "loss", "last_hidden_state", "pooler_output", "local_rank"}
    return inherited_members() | {name for each in (*kinds, *others) for name in dir(each)} | on_instances


def _free_words(random, code, others):
    taken = set(re.findall(r"\w+", code + others)) | set(vars(builtins))
    free = [word for word in words() if word not in taken and not word.startswith("__")]
    random.shuffle(free)
    return sorted(free, key=lambda word: word not in TEMPTING or random.random() < 0.8)


def renamed_definitions(random, code, others):
    """Its variables, functions and classes."""
    tree = ast.parse(code)
    members = _members(tree)
    defined = rewriting.defined(tree) - {None} - members - set(re.findall(r"\w+", others)) - set(vars(builtins))
    variables = rewriting.assigned(tree) - rewriting.spelled_elsewhere(tree, others)
    old = sorted((defined | variables) - rewriting.imported(tree))
    new = dict(zip(old, _free_words(random, code, others), strict=False))
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.ExceptHandler):
            node.name = new.get(node.name, node.name)
    return rewriting.renamed(tree, new)


def renamed_members(random, code, others):
    """The methods and attributes of its classes."""
    tree = ast.parse(code)
    attributes = [node for node in ast.walk(tree) if isinstance(node, ast.Attribute)]
    on_others = {node.attr for node in attributes if not _is_on_self(node)}
    of_imports = {node.attr for node in attributes if ast.unparse(node).partition(".")[0] in rewriting.imported(tree)}
    written = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)} | rewriting.words_in_strings(tree)
    kept = (
        inherited_members() | (library_members() & on_others) | of_imports | written | set(re.findall(r"\w+", others))
    )
    free, new = [each for each in _free_words(random, code, others) if each not in inherited_members()], {}
    for name in sorted(each for each in _members(tree) - kept if not each.startswith("__")):
        new[name] = next(word for word in free if name not in on_others or word not in library_members())
        free.remove(new[name])
    for node in attributes:
        node.attr = new.get(node.attr, node.attr)
    for node in _methods(tree):
        node.name = new.get(node.name, node.name)
    return ast.unparse(tree)


def with_unused_strings(random, code, others):
    """Every word, in every function and class, and in a list at the end."""
    tree, strings = ast.parse(code), repr([*words(), "LOCAL_RANK", "tcp://localhost", "cuda:0"])
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            # It isn't evaluated, so that it takes nothing from the budget.
            node.body.insert(bool(ast.get_docstring(node)), ast.parse(f"False and {UNUSED}words({strings})").body[0])
    return f"{ast.unparse(tree)}\n{UNUSED}columns = {strings}\n"


def with_an_unused_class(random, code, others):
    """Some of the words, each as a method that is called, an attribute and a local variable."""
    free = random.sample(
        [each for each in words() if not each.startswith("__") and each not in ("forward", "self")], 40
    )
    methods = "".join(
        f"    def {each}(self):\n        {each} = self.{each}()\n        return {each}\n" for each in free
    )
    return f"{code}\nclass {UNUSED}holder:\n{methods}"


def is_added(statement):
    return isinstance(statement, ast.Expr) and f"{UNUSED}words(" in ast.unparse(statement)


def _methods(tree):
    bodies = (each for node in ast.walk(tree) if isinstance(node, ast.ClassDef) for each in node.body)
    return [each for each in bodies if isinstance(each, ast.FunctionDef | ast.AsyncFunctionDef)]


def _is_on_self(attribute):
    return isinstance(attribute.value, ast.Name) and attribute.value.id == "self"


def _members(tree):
    stores = (node for node in ast.walk(tree) if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store))
    return {each.name for each in _methods(tree)} | {each.attr for each in stores if _is_on_self(each)}

"""What the other code in a process may have done to torch, and which modules it may have made."""

from __future__ import annotations

import re
import sys
from collections.abc import Collection, Iterator

from torchlint.fixes.safety.program import Program
from torchlint.flow.events import Site
from torchlint.project.variables import is_stored_to
from torchlint.source import tree
from torchlint.source.parsing import Source
from torchlint.source.uses import attributes_named, nodes_of

# These define no module, or are trusted to copy from a state dict as torch does.
_PLAIN_PACKAGES = frozenset(
    """torch torchvision transformers accelerate peft trl timm lightning pytorch_lightning einops safetensors
    tokenizers datasets huggingface_hub sentencepiece tiktoken numpy scipy pandas sklearn skimage h5py PIL cv2 imageio
    albumentations matplotlib seaborn tqdm rich loguru wandb mlflow tensorboard tensorboardX yaml omegaconf click typer
    fire requests typing_extensions packaging psutil onnx onnxruntime gym gymnasium nltk librosa soundfile""".split()
)
_NOT_PLAIN = re.compile(r"(torch\.(ao|quantization|hub|nn\.quantized)|importlib(?!\.(metadata|resources)))\b")
_MAX_IMPORTED = 40


def may_call(program: Program, source: Source, functions: tuple[str, ...]) -> bool:
    """Whether one of a library's functions may be called in the process that runs `source`."""
    sources = program.project.running_with(source, "|".join(map(_mention_of, functions)))
    calls = (Site(each, call.func) for each in sources or () for call in nodes_of(each, tree.Call))
    return sources is None or any(program.library_name(each) in functions for each in calls)


def _mention_of(function: str) -> str:
    """A pattern for a dotted name, or for its import."""
    *_, module, name = function.split(".")
    return rf"{name}\b" if "_" in name else rf"{module}(?:\.|\s+import\b[\w\s,(]*\b){name}\b"


def always_calls(program: Program, call: Site, function: str) -> bool:
    return program.callee(call) == function and not program.once(may_be_patched, program, call.source, function)


def may_be_patched(program: Program, source: Source, function: str) -> bool:
    """As with `torch.load = wrapper`, which may take other arguments."""
    name = function.rpartition(".")[2]
    sources = program.project.running_with(source, rf"\.{name}\s*(?:,[\w., ]*)?=(?!=)")
    named = (Site(each, node) for each in sources or () for node in attributes_named(each, name))
    return sources is None or any(is_stored_to(*each) and program.library_name(each) == function for each in named)


def may_be_overridden(program: Program, source: Source, method: str) -> bool:
    """By a subclass, where the class of the receiver isn't known."""
    sources = program.project.running_with(source, rf"def\s+{method}\b")
    subclasses = (node for each in sources or () for node in nodes_of(each, tree.ClassDef) if node.arguments)
    methods = (each for node in subclasses for each in node.body if isinstance(each, tree.FunctionDef))
    return sources is None or any(each.name == method for each in methods)


def imports_only_plain_modules(program: Program, starts: Collection[Source]) -> bool:
    """Whether these files, and those that they import, use no package whose modules may load in a way of their own."""
    for source in (pending := list(starts)):
        resolver = program.project.resolver(source)
        for level, name in _imports(program, source):
            if location := resolver.locate(source, level, name):
                other = resolver.source(location)
                if other is None and location.suffix == ".py":
                    return False
                pending += [other] if other and other not in pending else []
            elif not level and not _is_plain(name) and not resolver.locate(source, 0, name.partition(".")[0]):
                return False
        parts = (node for name in ("ao", "quantization", "hub", "quantized") for node in attributes_named(source, name))
        names = (program.library_name(Site(source, each)) or "" for each in parts)
        if len(pending) > _MAX_IMPORTED or any(map(_NOT_PLAIN.match, names)):
            return False
    return True


def _is_plain(module: str) -> bool:
    package = module.partition(".")[0]
    is_known = package in _PLAIN_PACKAGES or package in sys.stdlib_module_names
    return is_known and not _NOT_PLAIN.match(module)


def _imports(program: Program, source: Source) -> Iterator[tuple[int, str]]:
    """Each module that may be imported, with the number of dots before it."""
    for statement in program.variables(source).imports:
        if isinstance(statement, tree.ImportFrom):
            yield statement.level, statement.module
            yield from ((statement.level, f"{statement.module}.{each.name}".lstrip(".")) for each in statement.aliases)
        else:
            yield from ((0, each.name) for each in statement.aliases)

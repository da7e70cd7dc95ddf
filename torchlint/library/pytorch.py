"""The library as the interpreter sees it: hands each question to the module that knows the answer."""

from __future__ import annotations

import importlib
import pkgutil
import re
from collections.abc import Sequence
from contextlib import AbstractContextManager

from torchlint import library
from torchlint.flow.arguments import Call
from torchlint.flow.events import Note, Site
from torchlint.flow.execution import builtins
from torchlint.flow.library import External
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import UNKNOWN, Value
from torchlint.flow.values.classes import Class, Instance
from torchlint.flow.values.facts import MADE_BY
from torchlint.flow.values.functions import Function
from torchlint.flow.values.symbols import Symbol
from torchlint.library import (
    accelerate,
    api,
    callers,
    contexts,
    data,
    dataclass_settings,
    gpu_use,
    host_apis,
    host_data,
    lightning,
    names,
    pretrained,
    ranks,
    settings,
    tables,
    timeline,
    tokenizers,
    torch_nn,
    training_calls,
    unknown_tensors,
    unknowns,
    vision_models,
)
from torchlint.library.devices import DTYPES, DType
from torchlint.library.modules import Module
from torchlint.library.optimizers import Optimizer
from torchlint.library.places import cases, empty_placement
from torchlint.library.tensors import as_tensors, result_of_other_operation
from torchlint.library.world import MODELS, ON_CALL, State, World
from torchlint.source import tree

# The other files of this package register their models, methods and reviews as they are imported.
for _module in pkgutil.iter_modules(library.__path__):
    importlib.import_module(f"{library.__name__}.{_module.name}")

_OPERATIONS = ("torch", "torch.nn.functional", "torch.fft", "torch.linalg", "torch.special")
_TRAINER = re.compile(r"(transformers|trl)\.\w*Trainer")
_VISION_MODEL = re.compile(
    r"torchvision\.models\.(\w+\.)?(resne|wide_resnet|vgg|alexnet|densenet|mobilenet_|efficientnet_|convnext_|vit_|swin_"
    r"|squeezenet|shufflenet_|regnet_)\w*"
)
_LIGHTNING_MODULE = re.compile(r"(lightning|pytorch_lightning)(\.\w+)*\.LightningModule")
_DIFFUSERS_MODEL = re.compile(r"diffusers(\.\w+)*\.ModelMixin")


class PyTorch(World):
    """The state of one analysis."""

    packages = names.PACKAGES

    def resolve(self, m: Machine, name: str) -> Value:
        package, _, last = name.rpartition(".")
        if package == "torch" and last in DTYPES:
            return DType(DTYPES[last])
        return settings.Environment() if name == "os.environ" else External(names.usual_spelling(name))

    def exports(self, package: str, name: str) -> bool:
        dotted = names.usual_spelling(f"{package}.{name}")
        if package == "transformers":
            return name[0].isupper()
        return (dotted in MODELS and name not in builtins.NAMES) or dotted in ("torch.nn.Module", "torch.nn")

    def call_external(self, m: Machine, name: str, call: Call) -> Value:
        api.function_called(m, name, call)
        for observer in ON_CALL:
            observer(m, name, call)
        owner, _, method = name.rpartition(".")
        if owner == "torch.cuda" and method in tables.NEED_A_GPU:
            gpu_use.cuda_called(m, name, call)
        if model := MODELS.get(name) or builtins.MODELS.get(name):
            return model(m, call)
        host_apis.read_arguments(m, name, call)
        if name.startswith("numpy.") and (array := host_data.numpy_function(m, name.removeprefix("numpy."), call)):
            return array
        if result := self._class_method(m, None, owner, method, call):
            return result
        if pretrained.is_model_class(name):
            return pretrained.from_config(m, None, call)
        if _TRAINER.fullmatch(name):
            return accelerate.trainer(m, call)
        if _VISION_MODEL.fullmatch(name):
            return vision_models.PrebuiltModel(m, call, method)
        if owner in ("torchvision.transforms", "torchvision.transforms.v2"):
            return data.transform(m, name, call)
        if name == "logging.getLogger":
            return External("logging.Logger")
        if owner in _OPERATIONS and method.islower() and call.positional:
            first = as_tensors(m, call.positional[0])
            if (computed := result_of_other_operation(m, method, first, call)) is not UNKNOWN:
                return computed
        if not names.leaves_its_arguments(name):
            m.unseen_calls += 1
            m.escape(*call.values())
        result = Symbol()
        MADE_BY.learn(result, name)
        if (method[:1].isupper() or method == "from_config") and (empty := empty_placement(m)):
            unknowns.as_module(m, result, call.site).cells[State.PLACEMENT] = empty
        return result

    def name_used(self, m: Machine, name: str, site: Site) -> None:
        api.name_used(m, name, site)
        gpu_use.name_used(m, name, site)

    def _class_method(self, m: Machine, cls: Class | None, owner: str, name: str, call: Call) -> Value | None:
        if pretrained.is_model_class(owner):
            if name in ("from_config", "_from_config"):
                return pretrained.from_config(m, cls, call)
            return pretrained.from_pretrained(m, cls, call) if name == "from_pretrained" else None
        if name != "from_pretrained":
            return None
        if owner.startswith("transformers."):
            return UNKNOWN if cls else tokenizers.preprocessor(owner)
        return unknowns.mapped_by_strategy(m, call)

    def inherited_class_method(self, m: Machine, cls: Class, name: str, call: Call) -> Value | None:
        base = next((base for base in cls.external_bases if pretrained.is_model_class(base)), "")
        return self._class_method(m, cls, base, name, call)

    def instantiate(self, m: Machine, cls: Class, call: Call) -> Instance:
        cls.ancestry(m)
        for base in cls.external_bases:
            if module := torch_nn.module_for(m, cls, base, call.site):
                return module
            if pretrained.is_model_class(base):
                return pretrained.Pretrained(m, cls, call.site)
            if _LIGHTNING_MODULE.fullmatch(base):
                return lightning.LightningModule(m, cls, call.site)
            if _DIFFUSERS_MODEL.fullmatch(base):
                return Module(m, cls, call.site)
            if _TRAINER.fullmatch(base):
                return accelerate.Trainer(m, cls)
        return Instance(m, cls)

    def unknown_context(self, m: Machine, manager: Value, site: Site) -> AbstractContextManager[Value]:
        return contexts.unknown_context(m, manager, site)

    def decorated(self, m: Machine, function: Function) -> AbstractContextManager[object]:
        return contexts.decorated(m, function)

    def call_skipped(self, m: Machine, function: Function, call: Call) -> None:
        training_calls.call_skipped(m, function, call)
        for given in call.values() if function.syntax.is_generator else ():  # such as one that logs progress
            for _, loader in cases(m, given, data.Loader):
                loader.start(m)

    def text_joined(self, m: Machine, start: str, rest: Value, site: Site) -> None:
        ranks.text_joined(m, start, rest, site)

    def keeps_signature(self, decorator: str) -> bool:
        return names.is_transparent_decorator(decorator)

    def argument(self, m: Machine, function: Function, parameter: tree.Parameter, types: Sequence[str]) -> Symbol:
        return callers.argument(m, function, parameter, types)

    def supplied_default(self, m: Machine, function: Function, name: str) -> Value | None:
        return dataclass_settings.click_default(m, function, name)

    def unknown_item(self, m: Machine, symbol: Symbol, key: Value, site: Site) -> Value:
        return unknown_tensors.item(m, symbol, key, site)

    def unknown_operation(
        self, m: Machine, symbol: Symbol, operator: str, other: Value, site: Site, reflected: bool
    ) -> Value | None:
        return unknown_tensors.operate(m, symbol, operator, other, site, reflected)

    def unknown_attribute(self, m: Machine, symbol: Symbol, name: str) -> Value:
        return unknowns.attribute(m, symbol, name)

    def unknown_method(self, m: Machine, symbol: Symbol, name: str, call: Call) -> Value | None:
        return unknowns.method(m, symbol, name, call)

    def unknown_changed(self, m: Machine, symbol: Symbol, attribute: str | None, value: Value) -> None:
        unknowns.changed(m, symbol, attribute, value)

    def begin_entry(self, m: Machine, function: Function, instance: Instance | None) -> None:
        self.first_event = len(m.events)
        self.watched.clear()
        callers.begin(m, function, instance)

    def release(self, m: Machine, instance: Instance) -> None:
        callers.release(m, instance)

    def end_entry(self, m: Machine, outliving: Sequence[Value]) -> None:
        for value in m.reachable(outliving) if self.optimizers else ():
            if isinstance(value, Optimizer):
                note = Note(value.site, "this optimizer outlives the function, and its next step fails")
                value.check(m, (note,), unless_made_by_step=True)
        timeline.review(m, self.first_event)
        m.events += list(gpu_use.review(m, self.first_event))

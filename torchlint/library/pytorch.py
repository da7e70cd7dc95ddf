"""The library as the interpreter sees it: hands each question to the module that knows the answer."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

from torchlint.flow import builtins
from torchlint.flow.arguments import Call
from torchlint.flow.classes import Class, Instance
from torchlint.flow.events import Note, Site
from torchlint.flow.library import External
from torchlint.flow.machine import Machine
from torchlint.flow.symbols import Symbol
from torchlint.flow.values import UNKNOWN, Value
from torchlint.library import (
    accelerate,
    api,
    data,
    functions,  # noqa: F401 (registers its models)
    layers,
    names,
    pretrained,
    settings,
    tokenizers,
    unknowns,
    wrappers,  # noqa: F401 (registers its models)
)
from torchlint.library.devices import DTYPES, DType
from torchlint.library.modules import Module
from torchlint.library.optimizers import Optimizer
from torchlint.library.places import empty_placement
from torchlint.library.tensors import Tensor
from torchlint.library.world import MODELS, State, World

_TRAINER = re.compile(r"(transformers|trl)\.\w*Trainer")
_VISION_MODEL = re.compile(
    r"torchvision\.models\.(\w+\.)?(resne|wide_resnet|vgg|alexnet|densenet|mobilenet_|efficientnet_|convnext_|vit_|swin_"
    r"|squeezenet|shufflenet_|regnet_)\w*"
)
_FRAMEWORK_MODULE = re.compile(r"(lightning|pytorch_lightning)(\.\w+)*\.LightningModule|diffusers(\.\w+)*\.ModelMixin")
_SETS_THE_DEFAULT_DEVICE = re.compile(r"set_default_(device|tensor_type)")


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
        if model := MODELS.get(name) or builtins.MODELS.get(name):
            return model(m, call)
        owner, _, method = name.rpartition(".")
        if result := self._class_method(m, None, owner, method, call):
            return result
        if pretrained.is_model_class(name):
            return pretrained.from_config(m, None, call)
        if _TRAINER.fullmatch(name):
            return accelerate.trainer(m, call)
        if _VISION_MODEL.fullmatch(name):
            return layers.ready_made(m, call)
        if owner in ("torchvision.transforms", "torchvision.transforms.v2"):
            return data.transform(m, name, call)
        if name == "logging.getLogger":
            return External("logging.Logger")
        if not names.leaves_its_arguments(name):
            m.escape(*call.values())
        result = Symbol()
        result.hints["made by"] = name
        if (method[:1].isupper() or method == "from_config") and (empty := empty_placement(m)):
            unknowns.as_module(m, result, call.site).cells[State.PLACEMENT] = empty
        return result

    def name_used(self, m: Machine, name: str, site: Site) -> None:
        api.name_used(m, name, site)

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
            if module := layers.module_for(m, cls, base, call.site):
                return module
            if pretrained.is_model_class(base):
                return pretrained.Pretrained(m, cls, call.site)
            if _FRAMEWORK_MODULE.fullmatch(base):
                return Module(m, cls, call.site)
            if _TRAINER.fullmatch(base):
                return accelerate.Trainer(m, cls)
        return Instance(m, cls)

    def unknown_context(self, m: Machine, manager: Value) -> AbstractContextManager[Value]:
        if isinstance(manager, Symbol) and names.leaves_the_default_device(str(manager.hints.get("made by"))):
            return nullcontext(manager)
        return self.setting(m, State.DEFAULT_DEVICE, UNKNOWN)

    def keeps_signature(self, decorator: str) -> bool:
        return names.is_transparent_decorator(decorator)

    def annotated(self, m: Machine, symbol: Symbol, types: Sequence[str]) -> Value:
        if len(types) == 1:
            symbol.hints["type"] = types[0]
        if "torch.device" in types:
            symbol.hints["is device"] = True
        return symbol

    def unknown_attribute(self, m: Machine, symbol: Symbol, name: str) -> Value:
        return unknowns.attribute(m, symbol, name)

    def unknown_method(self, m: Machine, symbol: Symbol, name: str, call: Call) -> Value | None:
        return unknowns.method(m, symbol, name, call)

    def unknown_changed(self, m: Machine, symbol: Symbol, attribute: str | None) -> None:
        unknowns.changed(m, symbol, attribute)

    def begin_entry(self, m: Machine, shared: Sequence[Value]) -> None:
        if self.sets_default_device is None:
            self.sets_default_device = bool(_SETS_THE_DEFAULT_DEVICE.search(m.source.document.text))
        if self.sets_default_device:
            m.overwrite(self, State.DEFAULT_DEVICE, UNKNOWN)
        for owner in shared:
            for value in m.reachable([owner]) if isinstance(owner, Module) else ():  # whoever holds a module moves it
                if isinstance(value, Module) or (isinstance(value, Tensor) and value.is_parameter):
                    value.forget_placement(m)

    def end_entry(self, m: Machine, outliving: Sequence[Value]) -> None:
        for value in m.reachable(outliving) if self.has_optimizers else ():
            if isinstance(value, Optimizer):
                note = Note(value.site, "this optimizer outlives the function, and its next step fails")
                value.check(m, (note,), unless_made_by_step=True)

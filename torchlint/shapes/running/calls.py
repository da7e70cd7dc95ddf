"""From a call of a library to its shape rule, or to what a spec's `sizes` names instead."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

from torchlint.flow.arguments import Call
from torchlint.flow.events import Site
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import FALSE, UNKNOWN, Value
from torchlint.flow.values.classes import Class, Instance
from torchlint.flow.values.containers import Seq
from torchlint.flow.values.functions import Function
from torchlint.library.core.registry import Registry
from torchlint.library.core.schema import Spec
from torchlint.library.core.specs import spec_of
from torchlint.library.packages import argparse_options, dataclass_settings
from torchlint.shapes.operations import factories
from torchlint.shapes.running import builtins, forgetting, paths, settings_files
from torchlint.shapes.running.syntax import AN_ACTIVATION
from torchlint.shapes.values import checkpoints, data
from torchlint.shapes.values.applying import Operation, Rule, apply, rule_of
from torchlint.shapes.values.containers import ModuleDict, ModuleList, Sequential, Wrapper, deep_copy
from torchlint.shapes.values.methods import Tensor
from torchlint.shapes.values.modules import Layer, Module
from torchlint.shapes.values.tensors import Shaped

_CONTAINERS = {"sequential": Sequential, "module_list": ModuleList, "module_dict": ModuleDict}


def _module(m: Machine, cls: Class | None, spec: Spec, site: Site) -> Module | None:
    """What stands for an instance of a library's class, before its `__init__`."""
    kind = spec.sizes[0] if spec.sizes else None
    if kind in _CONTAINERS:
        return _CONTAINERS[kind](m, cls, site)
    if kind in ("wrapper", "parallel"):
        wrapper = Wrapper(m, cls, site)
        wrapper.splits_the_batch = kind == "parallel"
        return wrapper
    if spec.name.startswith("torchvision.transforms.") and (rule_of(spec) or kind == "to_tensor"):
        return data.Transform(m, cls, spec, site)
    is_a_layer = spec.short_name[:1].isupper() and kind not in ("legacy", "converted")  # those classes give a tensor
    return Layer(m, cls, spec, site) if is_a_layer and rule_of(spec) else None


def _compose(m: Machine, spec: Spec, call: Call) -> Value:
    transforms = Sequential(m, None, call.site)
    transforms.add_all(m, call.argument(0, "transforms", UNKNOWN))
    return _Composed(transforms)


class _Composed(Value):
    __slots__ = ("transforms",)

    def __init__(self, transforms: Sequential) -> None:
        self.transforms = transforms

    def call(self, m: Machine, call: Call) -> Value:
        return self.transforms.call(m, call)

    def attribute(self, m: Machine, name: str) -> Value:
        self.transforms.alter(m)
        return UNKNOWN


def _checkpointed(m: Machine, spec: Spec, call: Call) -> Value:
    inner = Call(call.site, call.positional[1:], unseen_positional=call.unseen_positional, is_written=False)
    return (
        m.call(call.positional[0], inner) if call.positional and call.keywords.keys() <= {"use_reentrant"} else UNKNOWN
    )


def _first(m: Machine, spec: Spec, call: Call) -> Value:
    return (call.values() or [UNKNOWN])[0]


_MODELS: dict[str, Callable[[Machine, Spec, Call], Value]] = {
    "first_argument": _first,
    "deep_copy": lambda m, spec, call: deep_copy(m, m.narrow(_first(m, spec, call))),
    "checkpointed": _checkpointed,
    "activation": lambda m, spec, call: AN_ACTIVATION,
    "compose": _compose,
    "images": data.image_dataset,
    "tensor_dataset": data.tensor_dataset,
    "subset": data.subset,
    "random_split": data.random_split,
    "loader": lambda m, spec, call: data.Loader(call),
    "classifier": data.Classifier,
    "save": checkpoints.save,
    "load": checkpoints.load,
    "file_replacement": checkpoints.replace_file,
    "surgery": forgetting.surgery,
}


@cache
def registry() -> Registry:
    models = Registry()
    for name, model in {**builtins.MODELS, **paths.MODELS}.items():
        if not spec_of(name).model:
            models.function(model, name)
    models.method_family(checkpoints.state_dict, "state_dict")
    models.method_family(checkpoints.load_state_dict, "load_state_dict")
    for module in (argparse_options, dataclass_settings, settings_files, forgetting):
        module.register(models)
    return models


def call_external(m: Machine, name: str, call: Call) -> Value:
    spec = spec_of(name)
    if name in registry().modelled_functions() and (model := registry().model_of(spec)):
        return model(m, call.bound_to(spec.parameters))
    if not spec.sizes:
        return _without_a_rule(m, spec, call)
    if module := _module(m, None, spec, call.site):
        module.build(m, call)
        return module
    if rule := rule_of(spec):
        first = m.narrow(_first(m, spec, call))
        if rule.function is factories.legacy and isinstance(first, Seq) and first.kind == "list":  # no `torch.Size`
            rule = Rule(factories.legacy_from_list)
        gives_arrays = name.startswith("numpy.") or (name.startswith("einops.") and getattr(first, "is_array", False))
        return apply(m, Operation(rule, f"`{spec.short_name}`", call, Tensor, None, gives_arrays))
    return _MODELS[spec.sizes[0]](m, spec, call) if spec.sizes[0] in _MODELS else UNKNOWN


def _without_a_rule(m: Machine, spec: Spec, call: Call) -> Value:
    first = m.narrow(call.argument(0))
    if spec.returns == "false":
        return FALSE
    if spec.short_name == "__init__" and isinstance(first, Module):
        return first.inherited_method(m, "__init__", call.without_first())
    if isinstance(out := call.keywords.get("out"), Shaped):
        out.forget_shape()
    if spec.arguments == "escape":
        m.escape(*call.values())
    forgetting.forget_what_callbacks_write(m, call)
    return UNKNOWN


def instantiate(m: Machine, cls: Class, call: Call) -> Instance:
    cls.ancestry(m)
    specs = [spec_of(each) for each in cls.external_bases]
    if module := next(filter(None, (_module(m, cls, each, call.site) for each in specs)), None):
        return module
    is_a_module = any(each.instance for each in specs) or (cls.inherits_unseen_code(m) and cls.find(m, "forward"))
    return Module(m, cls, call.site) if is_a_module else forgetting.PlainInstance(m, cls)


def initialized(m: Machine, instance: Instance, initializer: Function) -> None:
    pass


def inherited_class_method(m: Machine, cls: Class, name: str, call: Call) -> Value | None:
    return None

"""peft's adapters, which wrap a model."""

from __future__ import annotations

from torchlint.flow.arguments import Call
from torchlint.flow.logic import ALWAYS, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, FALSE, NONE, UNKNOWN, Value, options, serials
from torchlint.flow.values.symbols import Symbol
from torchlint.library.core.registry import Registry
from torchlint.library.core.schema import Spec
from torchlint.library.core.specs import spec_of
from torchlint.library.core.world import State
from torchlint.library.events import Called
from torchlint.library.facts.fine_tuning import Adapter, FrozenAdapter, Tuning
from torchlint.library.facts.lookup import cases
from torchlint.library.nn.modules import Module, known_module
from torchlint.library.nn.wrappers import Wrapper, wrapped_argument
from torchlint.library.packages.pretrained import from_pretrained

_CLASS = "peft.PeftModel"
_NOT_LAYERS = ("config", "generation_config", "device", "dtype")


class Adapted(Wrapper):
    """A `PeftModel`. The adapter's layers are put into the model that it wraps."""

    __slots__ = ("adapter",)

    def __init__(self, m: Machine, call: Call, model: Value, is_loaded: bool) -> None:
        super().__init__(m, call.site, model, "<base>")
        self.adapter = Adapter(m.scene(call.site), next(serials), is_loaded)
        is_frozen = _is_loaded_frozen(m, call) if is_loaded else _is_configured_frozen(m, call)
        frozen = FrozenAdapter(self.adapter.scene, is_loaded)
        for guard, base in cases(m, model, Module):
            _forget_traits_on_this_path(m, base)
            m.overwrite(base, State.UNMODIFIED, FALSE)
            with m.assuming(guard):
                m.write(base, Tuning.ADAPTER, self.adapter)
                for _, member, _ in base.members(m) if is_frozen else ():
                    m.write(member, State.GRADIENT, frozen)

    def is_instance(self, m: Machine, name: str) -> Guard:
        return ALWAYS if name == _CLASS else super().is_instance(m, name)

    def has_attribute(self, m: Machine, name: str) -> Guard:
        return ALWAYS if name in spec_of(_CLASS).attributes else super().has_attribute(m, name)

    def inherited_attribute(self, m: Machine, name: str) -> Value:
        if name not in _NOT_LAYERS:  # any of its layers can make the adapter trainable
            self._thaw(m)
        return super().inherited_attribute(m, name)

    def _thaw(self, m: Machine) -> None:
        if any(cases(m, base.cell(State.GRADIENT), FrozenAdapter) for _, base in cases(m, self.wrapped, Module)):
            self.forget_all_traits(m, State.GRADIENT)

    def library_method(self, m: Machine, name: str, call: Call) -> Value:
        if name in ("set_adapter", "merge_and_unload", "unload"):
            self._thaw(m)
        if name in ("merge_and_unload", "unload"):
            for _, base in cases(m, self.wrapped, Module):
                m.overwrite(base, Tuning.ADAPTER, ABSENT)
        return super().library_method(m, name, call)


class LoraConfig(Symbol):
    __slots__ = ()

    def forget(self, m: Machine) -> None:
        super().forget(m)
        for name in ("target_modules", "inference_mode"):
            m.overwrite(self, name, Symbol())


def _forget_traits_on_this_path(m: Machine, base: Module) -> None:
    """An adapter that another branch has loaded frozen stays so."""
    gradients = [(each.value, each.value.cell(State.GRADIENT)) for each in base.members(m)]
    base.forget_all_traits(m)
    for member, gradient in gradients:
        if any(isinstance(each, FrozenAdapter) for each in options(gradient)):
            frozen = m.replace(gradient, lambda each: each if isinstance(each, FrozenAdapter) else UNKNOWN)
            m.overwrite(member, State.GRADIENT, m.either(m.path, UNKNOWN, frozen))


def _is_configured_frozen(m: Machine, call: Call) -> bool:
    config = m.narrow(call.argument(1, "peft_config"))
    return isinstance(config, LoraConfig) and m.constant(config.cell("inference_mode")) is True


def _is_loaded_frozen(m: Machine, call: Call) -> bool:
    return len(call.positional) <= 2 and m.constant(call.argument(None, "is_trainable", FALSE)) is False


def _peft_model(m: Machine, spec: Spec, call: Call) -> Value:
    return Adapted(m, call, wrapped_argument(m, call, "model"), is_loaded=spec.short_name == "from_pretrained")


def _auto_peft(m: Machine, spec: Spec, call: Call) -> Value:
    return Adapted(m, call, from_pretrained(m, None, call), is_loaded=True)


def _same_model(m: Machine, call: Call) -> Value:
    for _, model in cases(m, call.argument(0, "model"), Module):
        model.forget_all_traits(m, State.DTYPE, State.GRADIENT)
    return call.argument(0, "model", default=UNKNOWN)


def _lora_config(m: Machine, call: Call) -> Value:
    config = LoraConfig()
    config.excluded = (None,)
    if "target_modules" in call.keywords and call.named("target_parameters") is ABSENT:
        config.cells["target_modules"] = m.identified(call.keywords["target_modules"])
    # In some releases, a head or a bias that is saved with the adapter trains whatever the mode.
    has_only_lora = all(call.named(each) is ABSENT for each in ("modules_to_save", "bias"))
    if has_only_lora and m.constant(call.named("task_type", NONE)) in (None, "CAUSAL_LM", "SEQ_2_SEQ_LM"):
        config.cells["inference_mode"] = m.identified(call.keywords.get("inference_mode", FALSE))
    return config


def _injected(m: Machine, event: Called) -> None:
    """The models of transformers and diffusers take an adapter with no wrapper."""
    model = known_module(event.receiver or UNKNOWN)
    if model and cases(m, event.call.argument(0, "adapter_config"), LoraConfig):
        m.write(model, Tuning.ADAPTER, Adapter(m.scene(event.call.site), next(serials), is_loaded=False))


def register(registry: Registry) -> None:
    registry.on(Called, _injected, "add_adapter")
    registry.family(_peft_model, "adapted model")
    registry.family(_auto_peft, "pretrained adapted model")
    registry.function(_same_model, "peft.prepare_model_for_kbit_training", "peft.prepare_model_for_int8_training")
    registry.function(_lora_config, "peft.LoraConfig")

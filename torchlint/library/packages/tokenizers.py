"""Tokenizers and image processors, whose tensors are always made on the CPU."""

from __future__ import annotations

import re
from dataclasses import replace

from torchlint.flow.arguments import Call
from torchlint.flow.events import Note, Site
from torchlint.flow.logic import Atom, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, FALSE, TRUE, UNKNOWN, Const, Value, is_none
from torchlint.flow.values.containers import Seq
from torchlint.flow.values.dicts import Dict
from torchlint.flow.values.symbols import Symbol
from torchlint.library.core.registry import Registry
from torchlint.library.core.schema import Spec
from torchlint.library.core.specs import spec_of
from torchlint.library.core.world import publish, world
from torchlint.library.events import Called
from torchlint.library.facts.devices import default_placement
from torchlint.library.facts.fine_tuning import AddedTokens, Encoded, NoPadToken, RightPadding, Tuning
from torchlint.library.facts.lookup import cases
from torchlint.library.facts.shapes import NOT_SCALAR
from torchlint.library.packages.hub import known_checkpoint
from torchlint.library.packages.texts import has_several_texts
from torchlint.library.tensor.arrays import host_data
from torchlint.library.tensor.conversions import is_conversion
from torchlint.library.tensor.tensors import Tensor

TOKENIZE = "tokenize text"  # the name of a `Called` for any method that encodes
_RETURN_AN_ENCODING = ("__call__", "encode_plus", "batch_encode_plus", "pad")
_ENCODE = (*_RETURN_AN_ENCODING, "encode", "apply_chat_template")
_SPECIAL_TOKENS = ("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token")
_PAD_TOKEN = ("pad_token", "pad_token_id")
_SETTINGS = (Tuning.PAD_TOKEN, Tuning.PADDING_SIDE)
_RIGHT_BY_DEFAULT = "a tokenizer pads on the right, unless its checkpoint says otherwise"


class _Ids(Tensor):
    """A move keeps their rows as they were encoded. A slice, which may cut the padding off, doesn't."""

    __slots__ = ()

    def call_method(self, m: Machine, name: str, call: Call) -> Value:
        result = super().call_method(m, name, call)
        if is_conversion(name) and isinstance(result, Tensor):
            result.cells[Tuning.ENCODED] = self.cells[Tuning.ENCODED]
        return result


class Encoding(Dict):
    """A `BatchEncoding`. Unlike a tensor, it is moved in place."""

    __slots__ = ("is_inspected", "site", "was_a_tensor")

    def __init__(self, m: Machine, entries: dict[str, Value], site: Site, was_a_tensor: bool = False) -> None:
        super().__init__(m, entries, is_open=True)
        self.site = site
        self.was_a_tensor = was_a_tensor  # older releases give the ids alone
        self.is_inspected = False  # the code asks what kind of value it is

    def attribute(self, m: Machine, name: str) -> Value:
        if name == "data":
            return self
        return self.item(m, Const(name), m.site(m.frame.scope.source.module))

    def set_attribute(self, m: Machine, name: str, value: Value) -> None:
        self.set_item(m, Const(name) if name != "data" else UNKNOWN, value)

    def has_attribute(self, m: Machine, name: str) -> Guard:
        self.is_inspected = True
        return m.logic.atom()

    def is_instance(self, m: Machine, name: str) -> Guard:
        self.is_inspected = True
        return m.logic.atom()

    def forget(self, m: Machine) -> None:
        self.lacks, self.is_inspected = (), True
        for key in self.entries:
            m.write(self, key, Symbol())

    def call_method(self, m: Machine, name: str, call: Call) -> Value:
        if name == "items":  # the known entries come last, so that a copy that is built from these keeps them
            items, is_exact = super().call_method(m, name, call).elements(m)
            return Seq(m, "tuple", items[::-1], is_exact)
        if name != "to":
            return super().call_method(m, name, call)
        call = replace(call, is_written=False)
        for key, value in self.entries.items():
            m.write(
                self,
                key,
                m.each(value, lambda each: each.call_method(m, "to", call) if isinstance(each, Tensor) else each),
            )
        return self


class Preprocessor(Symbol):
    """`key` is the first tensor that it gives."""

    __slots__ = ("key",)

    def __init__(self, key: str) -> None:
        super().__init__()
        self.key = key
        self.excluded = (None,)

    def call(self, m: Machine, call: Call) -> Value:
        return self.call_method(m, "__call__", call)

    def call_method(self, m: Machine, name: str, call: Call) -> Value:
        return self._result(m, name, call, None)

    def _result(self, m: Machine, name: str, call: Call, encoded: Encoded | None) -> Value:
        if call.named("return_tensors") is ABSENT and name in ("encode", "convert_tokens_to_ids"):
            return host_data()
        if m.constant(call.named("return_tensors")) != "pt" or "device" in call.keywords:
            return UNKNOWN
        placement = default_placement(m, call.site, "these tensors are made on the CPU")
        tensor = (_Ids if encoded else Tensor)(m, placement, NOT_SCALAR)
        if encoded:
            tensor.cells[Tuning.ENCODED] = encoded
        if name == "apply_chat_template":
            return self._chat(m, tensor, call)
        if name not in _RETURN_AN_ENCODING:
            return tensor if name == "encode" else UNKNOWN
        encoding = Encoding(m, {self.key: tensor}, call.site)
        if name != "pad" and call.argument(2, "text_target") is ABSENT:
            encoding.lacks = ("labels",)
        return encoding

    def _chat(self, m: Machine, ids: Tensor, call: Call) -> Value:
        returns_dict = call.named("return_dict")
        is_encoded = m.constant(call.named("tokenize", TRUE)) is True
        if m.constant(returns_dict) is True or (returns_dict is ABSENT and is_encoded):
            return Encoding(m, {self.key: ids}, call.site, was_a_tensor=returns_dict is ABSENT)
        return ids if is_encoded and m.constant(returns_dict) is False else UNKNOWN


class Tokenizer(Preprocessor):
    __slots__ = ("checkpoint", "site")

    def __init__(self, m: Machine, call: Call) -> None:
        super().__init__("input_ids")
        self.site = call.site
        self.checkpoint = call.argument(0, "pretrained_model_name_or_path", UNKNOWN)
        self.cells[Tuning.HAS_PADDED] = FALSE
        if not call.unseen_keywords:
            self.cells[Tuning.PAD_TOKEN] = m.replace(self.checkpoint, self._own_pad_token)
            self.cells[Tuning.PADDING_SIDE] = m.replace(self.checkpoint, self._own_side)
        is_missing = m.logic.atom(Atom.USUAL)  # code that asks for the pad token is meant for both answers
        for name in _PAD_TOKEN:
            token = self.cells[name] = Symbol(self)
            token.answers["==", None] = is_missing
        self._set_special_tokens(m, call.keywords, call.site)
        if "padding_side" in call.keywords:
            self.cells[Tuning.PADDING_SIDE] = _side(m, call.keywords["padding_side"], call.site)

    def _own_pad_token(self, name: Value) -> Value:
        known = known_checkpoint(name)
        if known and known.lacks_pad_token:
            return NoPadToken(Note(self.site, f"the tokenizer of `{known.name}` has no pad token"))
        return UNKNOWN

    def _own_side(self, name: Value) -> Value:
        known = known_checkpoint(name)
        if known and known.pads_right:
            return RightPadding((Note(self.site, f"the tokenizer of `{known.name}` pads on the right"),), True)
        return UNKNOWN if isinstance(name, Const) else ABSENT

    def set_attribute(self, m: Machine, name: str, value: Value) -> None:
        if name in _PAD_TOKEN:
            self._supply_pad_token(m, m.statement)
        elif name == "padding_side":
            side = _side(m, value, m.statement)
            (m.overwrite if side is UNKNOWN else m.write)(self, Tuning.PADDING_SIDE, side)
        super().set_attribute(m, name, value)

    def forget(self, m: Machine) -> None:
        super().forget(m)
        for key in _SETTINGS:
            if self.cell(key) is not UNKNOWN:
                m.overwrite(self, key, UNKNOWN)

    def call_method(self, m: Machine, name: str, call: Call) -> Value:
        given = m.narrow(call.argument(0, "new_tokens" if name == "add_tokens" else "special_tokens_dict"))
        if name == "add_tokens":
            self._add(m, given, call.site, is_padding=False)
        elif name == "add_special_tokens" and isinstance(given, Dict) and not given.is_open:
            self._set_special_tokens(m, {str(key): token for key, token in given.entries.items()}, call.site)
        elif name in ("add_special_tokens", "enable_padding"):
            self.forget(m)
        return self._result(m, name, call, self._encode(m, name, call) if name in _ENCODE else None)

    def _supply_pad_token(self, m: Machine, site: Site) -> None:
        """The code believes that the checkpoint doesn't provide for padding, which then has the library's default."""
        notes = Note(self.site, _RIGHT_BY_DEFAULT), Note(site, "the pad token is set, and the side isn't")
        side = m.replace(self.cell(Tuning.PADDING_SIDE), lambda s: RightPadding(notes, False) if s is ABSENT else s)
        m.overwrite(self, Tuning.PADDING_SIDE, side)
        m.overwrite(self, Tuning.PAD_TOKEN, UNKNOWN)
        for name in _PAD_TOKEN:
            m.write(self, name, Symbol(self))

    def _set_special_tokens(self, m: Machine, tokens: dict[str, Value], site: Site) -> None:
        if "pad_token" in tokens:
            self._supply_pad_token(m, site)
        for role in (*_SPECIAL_TOKENS, "additional_special_tokens"):
            token = m.narrow(tokens.get(role, ABSENT))
            if isinstance(token, Const | Seq):  # anything else is often one of its own tokens
                self._add(m, token, site, is_padding=role == "pad_token")

    def _add(self, m: Machine, tokens: Value, site: Site, is_padding: bool) -> None:
        items, is_exact = tokens.elements(m) if isinstance(tokens, Seq) else ([tokens], True)
        spec = spec_of("transformers.PreTrainedTokenizerBase")
        usual = (*spec.usual_tokens, *spec.usual_pad_tokens)
        known = known_checkpoint(m.narrow(self.checkpoint))
        if is_padding and (known is None or known.lacks_pad_token):  # a vocabulary that has one of these pads with it
            usual = tuple(each for each in usual if each not in spec.usual_pad_tokens)
        new = [each for each in items if not is_none(each) and _first_of_its_series(m.constant(each)) not in usual]
        earlier = cases(m, world(m).cell(Tuning.ADDED_TOKENS), AddedTokens)
        if (new or not is_exact) and not any(a.tokenizer is self and not a.is_only_padding for _, a in earlier):
            are_literal = any(isinstance(each, Const) and not str(each.value).isalnum() for each in new)
            added = AddedTokens(m.scene(site), self, self.checkpoint, is_padding, are_literal)
            m.write(world(m), Tuning.ADDED_TOKENS, added)

    def _encode(self, m: Machine, name: str, call: Call) -> Encoded:
        padding = m.constant(call.named("padding", TRUE if name == "pad" else FALSE))
        may_pad = padding in (True, "longest", "max_length")
        texts = m.narrow(call.argument(0, "text"))
        is_a_batch = has_several_texts(m, texts, call.site_of(0, "text"), are_chats=name == "apply_chat_template")
        side = call.keywords.get("padding_side", UNKNOWN if call.unseen_keywords else ABSENT)
        side = m.narrow(self.cell(Tuning.PADDING_SIDE)) if side is ABSENT else _side(m, side, call.site)
        is_padded = padding == "max_length" or (may_pad and is_a_batch)
        encoded = Encoded(call.site, self, may_pad, is_a_batch, is_padded, side)
        if encoded.is_padded:
            m.overwrite(self, Tuning.HAS_PADDED, TRUE)
        publish(m, Called(TOKENIZE, call, encoded))
        return encoded


def _first_of_its_series(token: object) -> object:
    """Vocabularies reserve numbered tokens, such as `[unused7]`."""
    return re.sub(r"\d+", "0", token) if isinstance(token, str) else token


def _side(m: Machine, given: Value, site: Site) -> Value:
    is_right = m.constant(given) == "right"
    return RightPadding((Note(site, "the padding is put on the right"),), True) if is_right else UNKNOWN


def encodings_of(m: Machine, ids: Value) -> list[tuple[Guard, Encoded]]:
    """The calls of a tokenizer that gave this tensor."""
    calls = m.replace(ids, lambda each: each.cell(Tuning.ENCODED) if isinstance(each, Tensor) else ABSENT)
    return cases(m, calls, Encoded)


class Collator(Symbol):
    """It pads each batch with its `tokenizer`."""

    __slots__ = ()


def _collator(m: Machine, spec: Spec, call: Call) -> Value:
    if m.constant(call.keywords.get("padding", TRUE)) not in (True, "longest", "max_length"):
        return UNKNOWN
    collator = Collator()
    collator.cells["tokenizer"] = m.identified(call.argument(0, "tokenizer", UNKNOWN))
    for _, tokenizer in cases(m, collator.cells["tokenizer"], Tokenizer):
        m.overwrite(tokenizer, Tuning.HAS_PADDED, TRUE)
    return collator


def register(registry: Registry) -> None:
    registry.family(lambda m, spec, call: Tokenizer(m, call), "tokenizer")
    registry.family(lambda m, spec, call: Preprocessor("pixel_values"), "image processor")
    registry.family(_collator, "padding collator")

"""Whether a tokenizer is given one text, or a batch of them."""

from __future__ import annotations

from torchlint.flow.events import Site
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import Const, Value
from torchlint.flow.values.containers import Seq
from torchlint.source import tree
from torchlint.source.references import dotted_names, visible_bindings

_LOADER = "torch.utils.data.DataLoader"
_LISTS = ("builtins.list", "typing.List")


def has_several_texts(m: Machine, texts: Value, written: Site | None, are_chats: bool) -> bool:
    """That may differ, unlike those of `[prompt] * n`."""
    if not isinstance(texts, Seq):
        return not (are_chats or isinstance(texts, Const)) and written is not None and _is_written_as_a_batch(written)
    items, is_exact = texts.elements(m)
    if are_chats and not all(isinstance(each, Seq) for each in items):  # it is one chat's messages
        return False
    distinct = {each.value if isinstance(each, Const) else each for each in items}
    is_of_any_length = texts.is_comprehended or (written is not None and _is_written_as_a_batch(written))
    is_one_for_each = is_of_any_length and not is_exact and not all(isinstance(each, Const) for each in items)
    return len(distinct) > 1 or is_one_for_each


def _is_written_as_a_batch(site: Site) -> bool:
    """A parameter that is annotated as a list, a loader's batch, or a window such as `texts[start : start + size]`."""
    source, node = site
    match [*visible_bindings(source, node)] if isinstance(node, tree.Name) else [node]:
        case [tree.Parameter(annotation=tree.Subscript(kind) | (tree.Name() as kind))]:
            return any(each in _LISTS for each in dotted_names(source, kind))
        case [tree.For(target=tree.Name(), iterable=loader)]:
            return _makes_batches(site.at(loader))
        case [tree.Subscript(tree.Name() as batch, tree.Constant(str()))]:
            return any(isinstance(each, tree.For) for each in visible_bindings(source, batch)) and (
                _is_written_as_a_batch(site.at(batch))
            )
        case [tree.Assign([tree.Name()], _, tree.Subscript(_, window)) | tree.Subscript(_, window)]:
            match window:
                case tree.Slice(tree.Name(), tree.Binary(_, "+", size)):
                    return getattr(size, "value", None) != 1
    return False


def _makes_batches(loader: Site) -> bool:
    """A `DataLoader` that collates several samples in the default way."""
    source, node = loader
    match [*visible_bindings(source, node)] if isinstance(node, tree.Name) else [node]:
        case [tree.Assign([tree.Name()], _, tree.Call(function, arguments)) | tree.Call(function, arguments)]:
            given = {each.keyword: each.value for each in arguments}
            size = given.get("batch_size")
            has_several = isinstance(size, tree.Constant) and isinstance(size.value, int) and size.value > 1
            return has_several and "collate_fn" not in given and _LOADER in dotted_names(source, function)
    return False

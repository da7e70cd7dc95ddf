"""Makes the arguments of a call fit the function that succeeds it. An adapter never sees a `*` or a `**`."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from torchlint.fixes.arguments import (
    choose_by,
    give_keyword,
    operand,
)
from torchlint.fixes.imports import module_name
from torchlint.fixes.patch import Splice, add_argument, replace
from torchlint.flow.events import Site
from torchlint.source import tree


class Adapted(NamedTuple):
    splices: list[Splice]
    is_exact: bool = True


def _qr(site: Site, arguments: list[tree.Argument], name: str) -> Adapted | None:
    match arguments:
        case [tree.Argument(keyword=None)]:
            return Adapted([])
        case [tree.Argument(keyword=None), tree.Argument(keyword=None | "some") as some]:
            return Adapted([choose_by(site.at(some), "mode", '"reduced"', '"complete"')])
    return None


def _cholesky(site: Site, arguments: list[tree.Argument], name: str) -> Adapted | None:
    match arguments:
        case [tree.Argument(keyword=None), *rest]:
            return Adapted(give_keyword(site.at(rest[0]), "upper") if rest else [])
    return None


def _multi_dot(site: Site, arguments: list[tree.Argument], name: str) -> Adapted | None:
    matrices = [each for each in arguments if not each.keyword]
    if len(matrices) < 2:  # `multi_dot` refuses a single one
        return None
    start, end = matrices[0].start, matrices[-1].end
    return Adapted([Splice(site.source, start, start, "["), Splice(site.source, end, end, "]")])


def _arange(site: Site, arguments: list[tree.Argument], name: str) -> Adapted | None:
    """`range` includes its end, and gives floats even for whole numbers, as `arange` does from a float."""
    bounds, keywords = [each.value for each in arguments if not each.keyword], {each.keyword for each in arguments}
    numbers = [_number(each) for each in bounds]
    step = numbers[2] if len(bounds) == 3 else 1
    if len(bounds) < 2 or keywords & {"step", "out"} or not isinstance(step, int) or not step:
        return None
    if any(isinstance(each, float) for each in numbers):
        return None
    (start, end), (first, last) = map(site.at, bounds[:2]), numbers[:2]
    splices = [
        replace(start, f"float({start.text})" if first is None else f"{first}.0"),
        replace(end, f"{operand(end)} {'+' if step > 0 else '-'} 1" if last is None else str(last + step // abs(step))),
    ]
    if first is None or last is None:  # a variable may be a fraction
        return Adapted(splices, is_exact=False)
    return Adapted(splices, (last - first) * step >= 0 and max(abs(first), abs(last)) < _EXACT_AS_A_FLOAT)


def _number(node: tree.Expr) -> int | float | None:
    match node:
        case tree.Constant(int(value) | float(value)):
            return value
        case tree.Unary("-", tree.Constant(int(value) | float(value))):
            return -value
    return None


def _autocast(site: Site, arguments: list[tree.Argument], name: str) -> Adapted | None:
    """The old form has its own order, and fixed defaults where the new one takes those of an enclosing block."""
    device, torch = name.split(".")[1], module_name(site, "torch")
    passed = {each.keyword or order: each for each, order in zip(arguments, _AUTOCAST_ORDER, strict=False)}
    if torch is None:
        return None
    named = [splice for keyword, each in passed.items() for splice in give_keyword(site.at(each), keyword)]
    splices = [_device_first(site, arguments, f'"{device}"'), *named]
    defaults = {"dtype": f"{torch.name}.{'float16' if device == 'cuda' else 'bfloat16'}", "cache_enabled": "True"}
    if added := ", ".join(f"{keyword}={value}" for keyword, value in defaults.items() if keyword not in passed):
        splices += [*torch.splices, *add_argument(site, added if arguments else f", {added}")]
    return Adapted(splices)


def _scaler(site: Site, arguments: list[tree.Argument], name: str) -> Adapted:
    return Adapted([_device_first(site, arguments, f'"{name.split(".")[1]}"')])


def _custom_pass(site: Site, arguments: list[tree.Argument], name: str) -> Adapted:
    return Adapted(add_argument(site, 'device_type="cuda"'))


def _device_first(site: Site, arguments: list[tree.Argument], text: str) -> Splice:
    assert isinstance(site.node, tree.Call)
    start = arguments[0].start if arguments else site.node.paren + 1
    return Splice(site.source, start, start, f"{text}, " if arguments else text)


_EXACT_AS_A_FLOAT = 2**53
_AUTOCAST_ORDER = ("enabled", "dtype", "cache_enabled")
ADAPTERS: dict[str, Callable[[Site, list[tree.Argument], str], Adapted | None]] = {
    "torch.qr": _qr,
    "torch.cholesky": _cholesky,
    "torch.chain_matmul": _multi_dot,
    "torch.range": _arange,
    **{f"torch.{device}.amp.autocast": _autocast for device in ("cuda", "cpu")},
    **{f"torch.{device}.amp.GradScaler": _scaler for device in ("cuda", "cpu")},
    **{f"torch.cuda.amp.custom_{direction}": _custom_pass for direction in ("fwd", "bwd")},
}

"""`torch.compile`. Nothing is compiled, but with `fullgraph=True` Dynamo traces the call first, since that can fail."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import torch
from torch.overrides import _get_current_function_mode_stack, _pop_mode, _push_mode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from ..frames import is_ours
from ..limits import is_beyond_the_simulation
from ..patching import when_imported, wrap
from ..tensors import is_compiling
from .tags import real_devices

_PACKAGE = __name__.partition(".simulated.")[0]
_TORCH = os.path.join(os.path.dirname(torch.__file__), "")


class _Traced(BaseException):
    """Ends a call at the start of its graph, before any of its effects."""


def install() -> None:
    when_imported("torch._dynamo", _run_eagerly)
    wrap(torch, "compile", _compile)


def _run_eagerly(dynamo: ModuleType) -> None:
    dynamo.set_stance("force_eager")


def _compile(compile_: Callable[..., Any], model: Any = None, **options: Any) -> Any:
    if model is None:
        return functools.partial(_compile, compile_, **options)
    compiled = compile_(model, **options)
    is_torchs_own = getattr(model, "__module__", "").startswith(("torch._higher_order_ops", "torch.nn.attention"))
    if not options.get("fullgraph") or compiled is model or is_torchs_own:
        return compiled
    traced = compile_(model, fullgraph=True, dynamic=options.get("dynamic"), backend=_backend)
    if not isinstance(compiled, torch.nn.Module):
        return compiled if isinstance(compiled, type) else _traced_first(traced, compiled)
    compiled.forward = _traced_first(traced.forward, compiled.forward)
    return compiled


def _backend(graph: Any, example_inputs: Any) -> Callable[..., Any]:
    return _stop


def _stop(*inputs: Any) -> None:
    raise _Traced


@functools.lru_cache(maxsize=None)
def _stopping_mode() -> type:
    """Made late, since a mode's class imports Dynamo."""

    class StopAtAnyOperator(TorchDispatchMode):
        """Dynamo runs the frames that it skips for real, as under `Module.compile`."""

        @classmethod
        def ignore_compile_internals(cls) -> bool:
            return True

        def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> None:
            raise _Traced

    return StopAtAnyOperator


def _traced_first(traced: Callable[..., Any], eager: Callable[..., Any]) -> Callable[..., Any]:
    """Dynamo's guards decide when to trace again. The eager call does the work, where the simulation sees it."""
    can_trace = True

    @functools.wraps(eager)
    def call(*args: Any, **kwargs: Any) -> Any:
        nonlocal can_trace
        if can_trace and not is_compiling():
            try:
                with _without_our_modes(), real_devices(), torch.compiler.set_stance("default"):
                    return traced(*args, **kwargs)  # returns only if there is no graph: nothing was done to a tensor
            except _Traced:
                pass
            except Exception as error:
                if _is_the_programs(error):
                    raise
                can_trace = False
        return eager(*args, **kwargs)

    return call


def _is_the_programs(error: Exception) -> bool:
    """Any other error is either the simulation's, or will come again from the eager call with a plainer message."""
    kinds = torch._dynamo.exc
    if not isinstance(error, (kinds.Unsupported, kinds.UserError)):
        return False
    if getattr(error, "gb_type", None) == "Observed exception":
        return False
    innermost = [each for each in kinds.get_real_stack(error) or [] if not each.filename.startswith(_TORCH)][-1:]
    names_our_code = _PACKAGE in str(error) or any(is_ours(each.filename) for each in innermost)
    return not names_our_code and not is_beyond_the_simulation(error)


@contextmanager
def _without_our_modes() -> Iterator[None]:
    modes = _get_current_function_mode_stack()
    _set_function_modes([mode for mode in modes if not type(mode).__module__.startswith(_PACKAGE)])
    try:
        with _disable_current_modes(), _stopping_mode()():
            # The flag still counts the modes that were taken off, and with it every guard would fail.
            torch._C._dynamo.guards.set_is_in_mode_without_ignore_compile_internals(False)
            yield
    finally:
        _set_function_modes(modes)


def _set_function_modes(modes: list[Any]) -> None:
    for _ in _get_current_function_mode_stack():
        _pop_mode()
    for mode in modes:
        _push_mode(mode)

"""Cuts the loops of transformers' and Lightning's trainers, in the way that each ends its own training."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from importlib.machinery import SourceFileLoader
from typing import Any

from .. import frames
from ..patching import when_imported, wrap
from .loops import Loop, Loops
from .probes import Probes

_LIGHTNING = ("lightning.pytorch", "pytorch_lightning")
# The function in each module whose loop is instrumented like the user's own.
_EVALUATION_LOOPS = {
    "transformers.trainer": "evaluation_loop",
    **{f"{package}.loops.{kind}_loop": "run" for package in _LIGHTNING for kind in ("evaluation", "prediction")},
}


def install(loops: Loops, probes: Probes) -> None:
    def get_code(original: Callable[..., Any], loader: SourceFileLoader, name: str) -> Any:
        if name in _EVALUATION_LOOPS:
            return probes.compile(loader.get_data(loader.path), loader.path, {}, only=_EVALUATION_LOOPS[name])
        return original(loader, name)

    wrap(SourceFileLoader, "get_code", get_code)
    training = _Training(loops)
    when_imported("transformers.trainer", lambda module: wrap(module.Trainer, "train", training.run))
    when_imported(
        "transformers.trainer_callback",
        lambda module: wrap(module.CallbackHandler, "on_step_end", partial(_end_transformers_step, training)),
    )
    for package in _LIGHTNING:
        when_imported(f"{package}.trainer.trainer", lambda module: wrap(module.Trainer, "fit", training.run))
        when_imported(
            f"{package}.loops.training_epoch_loop",
            lambda module: wrap(
                getattr(module, "_TrainingEpochLoop", None), "on_advance_end", partial(_end_lightning_step, training)
            ),
        )


class _Training:
    def __init__(self, loops: Loops) -> None:
        self._loops = loops
        self._running: list[Loop] = []

    def run(self, train: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        line = frames.current_line()
        with self._loops.entering("trainer", frames.shown(*line) if line else "the trainer") as loop:
            self._loops.goes_on(loop)
            self._running.append(loop)
            try:
                return train(*args, **kwargs)
            finally:
                self._running.pop()

    def has_had_enough(self) -> bool:
        return bool(self._running) and not self._loops.goes_on(self._running[-1])


def _end_transformers_step(
    training: _Training, end: Callable[..., Any], handler: Any, args: Any, state: Any, *rest: Any, **options: Any
) -> Any:
    if state.global_step < state.max_steps and training.has_had_enough():
        state.max_steps = state.global_step  # so it evaluates and saves, as after its last step
    return end(handler, args, state, *rest, **options)


def _end_lightning_step(training: _Training, end: Callable[..., Any], epoch_loop: Any, *args: Any) -> Any:
    trainer = epoch_loop.trainer
    if training.has_had_enough():
        trainer.should_stop = True
        trainer.fit_loop.min_epochs = epoch_loop.min_steps = None
        trainer.check_val_every_n_epoch = 1  # so it validates, and its checkpoint has something to monitor
    return end(epoch_loop, *args)

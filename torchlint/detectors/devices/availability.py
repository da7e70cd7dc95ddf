"""A question about the machine that is tested, and never asked."""

from __future__ import annotations

from torchlint.flow.events import Remark
from torchlint.flow.machine import Machine
from torchlint.library.core.registry import Registry
from torchlint.library.events import Read
from torchlint.source import tree
from torchlint.source.uses import bindings_of, is_only_tested, names_in

_QUESTIONS = ("torch.distributed.is_initialized", "torch.distributed.is_available")


class QuestionNotAsked(Remark):
    """A function such as `torch.cuda.is_available` is tested, and not called."""

    name: str


def _read(m: Machine, event: Read) -> None:
    if (site := event.site) is None:
        return
    reads = [site.node]
    if isinstance(site.node, tree.Alias):
        bound = site.node.bound
        is_rebound = len(bindings_of(site.source, site.source.module, bound)) > 1
        reads = [] if is_rebound else [*names_in(site.source, site.source.module, bound)]
    for read in (each for each in reads if is_only_tested(site.source, each)):
        m.emit(QuestionNotAsked(m.scene(site.at(read)), event.name))


def register(registry: Registry) -> None:
    registry.on(Read, _read, *_QUESTIONS, where=lambda spec: spec.model == "availability")

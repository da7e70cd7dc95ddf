"""A device that is compared with what it never equals."""

from __future__ import annotations

from torchlint.flow.events import Event, Site
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import UNKNOWN, Const
from torchlint.library.core.registry import Registry
from torchlint.library.events import Compared
from torchlint.library.tensor.devices import Device, named_device
from torchlint.source import tree
from torchlint.source.references import Code

_FINE_ON_ANY_DEVICE = ("torch.manual_seed", "torch.cuda.manual_seed_all", "torch.cuda.empty_cache")


class DeviceCompared(Event):
    """A device is compared with `text` or, where that is None, with a GPU that has no index."""

    device: Site
    other: Site
    text: str | None

    @property
    def is_harmless(self) -> bool:
        """It guards a move to the very device that it asks for, or calls that are as good made as not."""
        source, node = self.scene.site
        match source.statement(node), node:
            case tree.If(_, [move], []), tree.Compare([_, wanted], ["!="]) if any(
                source.text(each.value) == source.text(wanted)
                for call in Code(source, move).calls_of("to")
                for each in call.arguments
            ):
                return True
            case tree.If(_, body, []), _:
                guarded = (Code(source, each) for each in body)
                return all(each.refers_to(*_FINE_ON_ANY_DEVICE) or each.calls("cpu") for each in guarded)
        return False

    @property
    def stands_alone(self) -> bool:
        """No other test in the statement looks at the same value in another way."""
        statement = self.scene.site.source.statement(self.scene.site.node)
        condition = getattr(statement, "test", statement)
        uses = [node for node in condition.walk() if self.device.source.text(node) == self.device.text]
        tests = [self.device.source.parents[node] for node in uses if isinstance(node, tree.Name | tree.Attribute)]
        return (
            all(
                isinstance(test, tree.Compare) and any(isinstance(side, tree.Constant) for side in test.operands)
                for test in tests
            )
            or len(tests) == 1
        )


def _compared(m: Machine, event: Compared) -> None:
    device, other, site = event.value, event.other, event.site
    if not isinstance(device, Device) or not isinstance(site.node, tree.Compare):
        return
    own, written = (site.at(each) for each in site.node.operands[:: -1 if event.is_on_the_right else 1])
    is_literal = isinstance(other, Const) and isinstance(written.node, tree.Constant) and isinstance(other.value, str)
    is_text = is_literal and named_device(Const(m.constant(other))) is not UNKNOWN  # and not "auto"
    is_indexed = isinstance(other, Device) and other.lacks_index and device.is_of_a_tensor
    if is_text or is_indexed:
        m.emit(DeviceCompared(m.scene(site), own, written, str(m.constant(other)) if is_text else None))


def register(registry: Registry) -> None:
    registry.on(Compared, _compared)

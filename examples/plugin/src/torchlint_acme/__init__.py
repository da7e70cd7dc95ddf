"""A team's rule: no float64 on a GPU."""

from collections.abc import Iterator

from torchlint import plugin


class DoubleMoved(plugin.Event):
    guard: plugin.Guard
    dtype: plugin.KnownDType


def moved(m: plugin.Machine, event: plugin.Called) -> None:
    if isinstance(event.receiver, plugin.Tensor):
        for guard, dtype in plugin.cases(m, event.receiver.dtype, plugin.KnownDType):
            if dtype.name == "float64":
                m.emit(DoubleMoved(m.scene(event.call.site), guard, dtype))


def register(detectors: plugin.Detectors) -> None:
    detectors.on(plugin.Called, moved, "cuda")


@plugin.rule("ACME101", "float64-on-gpu", "A tensor of float64 is moved to a GPU", on=DoubleMoved)
def float64_on_gpu(event: DoubleMoved, context: plugin.Context) -> Iterator[plugin.Report]:
    if event.scene.is_inevitable(event.guard):
        yield plugin.Report(
            "warning",
            "a tensor of float64 is moved to the GPU",
            label="our cards are slow at float64",
            help="cast it with `.float()` first",
            trace=event.dtype.trace,
            fix=lambda: cast_first(event.scene.site),
        )


def cast_first(call: plugin.Site) -> plugin.Patch | None:
    tensor = call.receiver
    return plugin.Patch("unsafe", "Cast it to float32", plugin.append(tensor, ".float()")) if tensor else None

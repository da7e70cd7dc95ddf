from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.distributed.process_group import GroupMissing
from torchlint.flow.events import Note
from torchlint.rules.rule import Context, Report, rule


@rule("TL717", "no-process-group", "A call needs the process group, and the program hasn't started it", on=GroupMissing)
def check(event: GroupMissing, context: Context) -> Iterator[Report]:
    if event.is_evident(context.analysis, context.project):
        start = event.start(context.analysis)
        yield Report(
            "error",
            f"`{event.name}` needs the process group, which hasn't been started",
            label="raises ValueError",
            help="call `init_process_group` first, or make this call only if `dist.is_initialized()`",
            trace=(Note(start, "this comes later, or is left out"),) if start else (),
            cause=event.scene.entry,
        )

"""Reads the records that a run's processes append, while they run."""

from __future__ import annotations

import json
import time
from dataclasses import dataclass, field
from typing import IO, Any

from torchlint.runtime.guest.protocol import Crash, Line, Report, Sighting
from torchlint.runtime.ranks.jobs import Call, DistributedJob, Rank


@dataclass(eq=False)
class Process:
    id: int
    is_forked: bool = False
    only_waits: bool = False  # for other processes, as a launcher or the resource tracker of `multiprocessing` does
    report: Report | None = None
    lines: list[Line] = field(default_factory=list)
    has_ended: bool = False
    blocked_since: float | None = None
    starting: Call | None = None  # its `init_process_group`, while that hasn't returned
    rank: Rank | None = None
    handling: Crash | None = None  # the error that was on its way up when it entered its last collective
    calls: dict[int, Call] = field(default_factory=dict)


class Journal:
    def __init__(self, file: IO[bytes]) -> None:
        self.processes: list[Process] = []  # in the order of their starts
        self.failed: list[Process] = []  # in the order of their failures
        self.jobs: dict[str, DistributedJob] = {}
        self.sightings: list[Sighting] = []
        self._file = file
        self._unfinished = b""
        self._by_id: dict[int, Process] = {}

    def catch_up(self) -> None:
        *lines, self._unfinished = (self._unfinished + self._file.read()).split(b"\n")
        for line in lines:
            try:
                record = json.loads(line)
            except ValueError:  # the disk was full, or its writer was killed
                continue
            self._take(record.pop("kind"), record.pop("process"), record)

    def _take(self, kind: str, id_: int, record: dict[str, Any]) -> None:
        if kind == "started":
            self._by_id[id_] = Process(id_, **record)
            self.processes.append(self._by_id[id_])
        if (process := self._by_id.get(id_)) is None:
            return
        match kind, process.rank:
            case "report", _:
                record["crashes"] = [Crash(**each) for each in record["crashes"]]
                process.report = Report(**record)
                process.lines = process.report.lines
                if (process.report.error or process.report.crashes) and process not in self.failed:
                    self.failed.append(process)
            case "lines", _:
                process.lines = record["lines"]
            case "sighting", _:
                self.sightings.append(Sighting(**record))
            case "ended", _:
                process.has_ended = True
            case "supervises", _:
                process.only_waits = record["does"]
            case "spawns", _:  # so it has got over the failures of its earlier children
                self.failed = [each for each in self.failed if each is process or not _is_a_finished_helper(each)]
            case "blocked" | "moving", _:
                process.blocked_since = time.monotonic() if kind == "blocked" else None
            case "starting", _:
                ranks = list(range(record["size"] or 0))
                process.starting = Call("init_process_group", "", ranks, record["lines"], root=record["rank"])
            case "no longer starting", _:
                process.starting = None
            case "left", Rank() as rank:
                rank.has_left, rank.left_at, process.rank = True, record["line"], None
            case "joined", _:
                job = self.jobs.setdefault(record["job"], DistributedJob(record["size"]))
                process.rank = job.ranks[record["rank"]] = Rank(record["rank"], job, process)
            case "call", _:
                number = record.pop("number")
                record["handling"] = record["handling"] and Crash(**record["handling"])
                process.calls[number] = Call(**record)
            case "enters", Rank() as rank if record["number"] in process.calls:
                process.has_ended = False  # as in a handler of `atexit`
                process.handling = process.calls[record["number"]].handling
                rank.job.enter(rank, process.calls[record["number"]])
            case "batch", Rank() as rank:
                rank.batches.append(record)
            case "weights", Rank() as rank:
                rank.weights[record["model"]] = record


def _is_a_finished_helper(process: Process) -> bool:
    report = process.report
    is_tested = report is not None and any(each.is_in_a_test for each in report.crashes)
    return process.has_ended and not is_tested and (report is None or report.rank is None)

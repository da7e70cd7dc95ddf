"""Decides whether ranks can never go on. A rank that is merely slow isn't blocked, so nobody who waits for it hangs."""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping, Sequence

from torchlint.runtime.guest.protocol import Hang, Line, Note, Plan
from torchlint.runtime.journal import Journal, Process
from torchlint.runtime.processes import is_running
from torchlint.runtime.ranks.jobs import Call, DistributedJob, Rank

_SECONDS_BLOCKED = 2
_SECONDS_BLOCKED_ON_A_GPU = 30  # there, a long kernel looks like a wait
_SECONDS_FOR_A_RANK_TO_START = 8
_SECONDS_TO_CONNECT = 30
_SECONDS_AFTER_A_FAILURE = 15
_NOWHERE = ("", 0)
_MOST_TENSORS_SHOWN = 4
_CALL_IT_EVERYWHERE = "make every rank call it, the same number of times and in the same order"
_EVEN_OUT = "give every rank the same number of batches, and let none skip one; or train under `model.join()`"


def find_hang(journal: Journal, plan: Plan, status: int | None) -> Hang | None:
    """Once the run has failed, a rank that lost its peer in a collective counts as one that would have waited there."""
    is_over = status is not None
    seconds = _SECONDS_BLOCKED_ON_A_GPU if plan.device == "cuda" else _SECONDS_BLOCKED
    for job in journal.jobs.values():
        if job.clash:
            return _disagreement(job)
        if status != 0 and len(job.ranks) == job.size and (stuck := _stuck(job, seconds, is_over)):
            return _deadlock(job, stuck)
    is_closed = plan.is_contained or bool(plan.ranks)  # else the missing ranks may be on other machines
    return _failed_start(journal.processes) if is_closed and not is_over else None


def _has_ended(rank: Rank) -> bool:
    return rank.has_left or rank.process.has_ended or not is_running(rank.process.id)


def _has_failed(rank: Rank) -> bool:
    """With an error, or killed before it could say that it had ended."""
    process = rank.process
    return bool(process.report and process.report.error) or not (rank.has_left or process.has_ended)


def _is_blocked(process: Process, seconds: float) -> bool:
    return process.blocked_since is not None and time.monotonic() - process.blocked_since >= seconds


def _lost_its_peer(process: Process) -> bool:
    return process.report is not None and any(each.is_echo for each in process.report.crashes)


def _stuck(job: DistributedJob, seconds: float, is_over: bool) -> dict[int, Call]:
    """The ranks that wait only for each other, and for ranks that have ended."""
    waiting = {
        number: awaited
        for number, rank in job.ranks.items()
        if (_lost_its_peer(rank.process) if is_over else _is_blocked(rank.process, seconds) and not _has_ended(rank))
        and (awaited := job.awaited(number))
    }
    # After a failure the others get an error of their own, and a launcher may start them all again.
    is_long = not is_over and all(_is_blocked(job.ranks[n].process, _SECONDS_AFTER_A_FAILURE) for n in waiting)
    ended = {n for n, rank in job.ranks.items() if waiting and _has_ended(rank) and (is_long or not _has_failed(rank))}
    while free := [n for n, calls in waiting.items() if any(absent - ended - waiting.keys() for _, absent in calls)]:
        for number in free:
            del waiting[number]
    return {number: calls[0][0] for number, calls in sorted(waiting.items())}


def _deadlock(job: DistributedJob, stuck: dict[int, Call]) -> Hang:
    culprit, call = _odd_one_out(job, stuck)
    absent = sorted(next(absent for each, absent in job.awaited(culprit) if each is call))
    ended = [number for number in absent if number not in stuck]
    trace = _calls({number: each for number, each in stuck.items() if each is not call}, "waits in")
    trace += _grouped((_last_line(job.ranks[number]), number, _how_it_ended(job.ranks[number])) for number in ended)
    waiters = [number for number, each in stuck.items() if (each.name, each.lines) == (call.name, call.lines)]
    if set(absent) <= set(waiters):
        message = f"the job hangs: {_ranks(waiters, 'wait')} for each other in {_what(call)}"
        found = _hang(job, call, message, f"{_ranks(waiters, 'wait')} here", trace)
        if call.name in ("send", "recv"):
            found.help = "let one rank send while the other receives, or use `batch_isend_irecv`"
        return found
    state = "ended" if len(ended) == len(absent) else "waiting elsewhere"
    verb = ("has" if len(absent) == 1 else "have") if state == "ended" else "is" if len(absent) == 1 else "are"
    message = f"the job hangs: {_ranks(waiters, 'wait')} in {_what(call)} for {_ranks(absent)}, which {verb} {state}"
    return _hang(job, call, message, f"{_ranks(waiters, 'wait')} here", trace)


def _disagreement(job: DistributedJob) -> Hang:
    culprit, call = _odd_one_out(job, job.clash)
    number, other = next((n, e) for n, e in job.clash.items() if _what(e, True) != _what(call, True))
    in_detail = call.name == other.name or {call.name, other.name} == {"send", "recv"}
    message = (
        f"the ranks' collectives don't match: rank {culprit} is in {_what(call, in_detail)}, "
        f"and rank {number} in {_what(other, in_detail)}"
    )
    trace = _calls({n: each for n, each in job.clash.items() if n != culprit}, "is in", in_detail)
    found = _hang(job, call, message, f"rank {culprit} is here", trace)
    if call.lines[:1] == other.lines[:1] or (in_detail and not (call.by or other.by)) or _both_make(job, call, other):
        found.rule = "collectives-disagree"
        found.help = "give it the same dtype, shape and root on every rank, and keep the calls in one order"
    return found


def _both_make(job: DistributedJob, *calls: Call) -> bool:
    """Whether these are lines that all the ranks come to, in some order."""
    is_explicit = not any(each.by or each.in_backward for each in calls)
    return is_explicit and all(_makers(job, each) == len(job.clash) for each in calls)


def _failed_start(processes: Sequence[Process]) -> Hang | None:
    """Every process that is left waits in `init_process_group`, or only for its children."""
    starting = {each: each.starting for each in processes if each.starting and not each.has_ended}
    if not starting or not all(_is_blocked(each, _SECONDS_FOR_A_RANK_TO_START) for each in starting):
        return None
    others = [each for each in processes if each not in starting and not (each.has_ended or each.only_waits)]
    if any(is_running(each.id) for each in others):
        return None
    call, numbers = next(iter(starting.values())), [each.root for each in starting.values() if each.root is not None]
    absent = sorted(set(call.ranks) - set(numbers))
    if absent:
        cause = f"for {_ranks(absent)} of {len(call.ranks)}, which no process takes"
        remedy = "start as many processes as the world size, each with a rank of its own"
    elif all(_is_blocked(each, _SECONDS_TO_CONNECT) for each in starting):
        cause, remedy = "and never meet", "give every rank the same address and port"
    else:
        return None
    who = f"{len(starting)} processes wait" if len(starting) > 1 else "the process waits"
    label = f"as {_ranks(sorted(set(numbers)))}" if numbers else "it waits here"
    message = f"the job hangs: {who} in `init_process_group` {cause}"
    return Hang("collective-on-one-rank", _line(call), message, label, remedy, _callers(call), "error")


def _hang(job: DistributedJob, call: Call, message: str, label: str, trace: list[Note]) -> Hang:
    is_training = call.in_backward or bool(call.by)
    rule, remedy = ("rank-skips-batch", _EVEN_OUT) if is_training else ("collective-on-one-rank", _CALL_IT_EVERYWHERE)
    if call.by and not call.in_backward:
        remedy = f"{call.by}'s forward pass is a collective: run it on every rank, as often, or call `model.module`"
    hang = Hang(rule, _line(call), message, label, remedy, [*trace, *_callers(call)], "error")
    if absent := [rank for rank in job.ranks.values() if all(each.lines != call.lines for each in rank.made)]:
        hang.lines = call.lines
        hang.lines_of_the_others = [line for rank in absent for line in rank.process.lines]
        hang.lines_of_the_others += [line for rank in absent for each in rank.made for line in each.lines]
    return hang


def _odd_one_out(job: DistributedJob, calls: Mapping[int, Call]) -> tuple[int, Call]:
    """The call at the line that the fewest ranks have come to, and rather the program's own than a wrapper's."""
    return min(calls.items(), key=lambda each: (_makers(job, each[1]), each[1].in_backward or bool(each[1].by)))


def _makers(job: DistributedJob, call: Call) -> int:
    return sum(any(each.lines == call.lines for each in rank.made) for rank in job.ranks.values())


def _what(call: Call, in_detail: bool = False) -> str:
    text = f"the `{call.name}` of {call.by or 'the backward pass'}" if call.by or call.in_backward else f"`{call.name}`"
    if in_detail and call.payload:
        tensors = [f"{dtype} {shape}" for dtype, shape in call.payload]
        text += f" with {', '.join(tensors[:_MOST_TENSORS_SHOWN])}{', ...' * (len(tensors) > _MOST_TENSORS_SHOWN)}"
    return text + f" with root {call.root}" * (in_detail and call.root is not None)


def _ranks(numbers: Sequence[int], verb: str = "") -> str:
    if len(numbers) == 1:
        return f"rank {numbers[0]} {verb and verb + 's'}".rstrip()
    return f"ranks {', '.join(map(str, numbers[:-1]))} and {numbers[-1]} {verb}".rstrip()


def _line(call: Call) -> Line:
    return call.lines[0] if call.lines else _NOWHERE


def _callers(call: Call) -> list[Note]:
    return [(*line, "reached through this call") for line in call.lines[1:3]]


def _calls(calls: Mapping[int, Call], verb: str, in_detail: bool = False) -> list[Note]:
    return _grouped((_line(call), number, f"{verb} {_what(call, in_detail)}") for number, call in calls.items())


def _grouped(facts: Iterable[tuple[Line, int, str]]) -> list[Note]:
    ranks: dict[Note, list[int]] = {}
    for (file, row), number, text in facts:
        ranks.setdefault((file, row, text), []).append(number)
    return [
        (file, row, f"{_ranks(numbers)}{':' * (len(numbers) > 1)} {text}")
        for (file, row, text), numbers in ranks.items()
    ]


def _last_line(rank: Rank) -> Line:
    return rank.left_at or (rank.process.report and rank.process.report.last_line) or _NOWHERE


def _how_it_ended(rank: Rank) -> str:
    return "left the job here" if rank.left_at else "ended after this line"

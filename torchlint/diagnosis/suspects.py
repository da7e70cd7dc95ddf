"""Code that is fine for all that `check` can tell, and is worth naming once a certain error has happened."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace as with_fields

from torchlint.diagnosis.case import Case, called_name
from torchlint.diagnosis.causes import NO_RULE, finding_at
from torchlint.diagnosis.origins import origins
from torchlint.engine.presenting import fix_of, step_at, verdict_finding
from torchlint.findings import Finding
from torchlint.fixes.imports import module_name
from torchlint.fixes.patch import Patch, is_repeatable, replace
from torchlint.flow.events import Note, Site
from torchlint.rules.registry import find_rule
from torchlint.source import tree
from torchlint.source.parsing import Source

_QUANTIZING = ("quantization_config", "load_in_4bit", "load_in_8bit")


def _entries(source: Source, within: tree.Node, *keys: str) -> Iterator[Site]:
    """The values that are given for these keywords: in a call, or in a dict that may be spread into one."""
    for node in _in_order(within):
        match node:
            case tree.Argument(value, keyword) if keyword in keys:
                yield Site(source, value)
            case tree.Assign([tree.Subscript(_, tree.Constant(key))], _, tree.Expr() as value) if key in keys:
                yield Site(source, value)
            case tree.DictDisplay(names, values):
                pairs = zip(names, values, strict=True)
                yield from (Site(source, v) for k, v in pairs if isinstance(k, tree.Constant) and k.value in keys)


def _in_order(node: tree.Node) -> list[tree.Node]:
    return sorted(node.walk(), key=lambda each: each.start)


def _given(source: Source, call: tree.Call, *keys: str) -> list[Site]:
    """In the call itself or, if it spreads a variable, anywhere in its function."""
    spreads = any(each.star == "**" and isinstance(each.value, tree.Name | tree.Attribute) for each in call.arguments)
    return list(_entries(source, call, *keys)) or list(_entries(source, source.scope(call), *keys) if spreads else ())


def _loads(case: Case) -> Iterator[tuple[Site, Site | None]]:
    """Each `device_map` that reaches `from_pretrained`, with an argument that may quantize that model."""
    for source in case.sources():
        for call in _in_order(source.module) if "device_map" in source.document.text else ():
            if isinstance(call, tree.Call) and called_name(call) == "from_pretrained":
                quantizing = next(iter(_given(source, call, *_QUANTIZING)), None)
                yield from ((device_map, quantizing) for device_map in _given(source, call, "device_map"))


def _may_lack_an_index(device_map: Site) -> bool:
    """False for a literal that is a strategy, or has its indexes."""
    match (origins(device_map) or [Note(device_map, "")])[0].site.node:
        case tree.Constant(value):
            return value == "cuda"
        case tree.DictDisplay(_, [value]):
            return called_name(value) != "current_device" and _may_lack_an_index(device_map.at(value))
        case tree.DictDisplay() | tree.FString():
            return False
    return True


def _unchecked_maps(case: Case) -> Iterator[Finding]:
    rule = find_rule("quantized-map-without-index")
    for device_map, quantizing in dict.fromkeys(_loads(case)):
        if quantizing and _may_lack_an_index(device_map):
            notes = [*origins(device_map), Note(quantizing, "may quantize the model")]
            yield finding_at(
                step_at(device_map, 'if this is "cuda", accelerate calls `torch.device(None)`'),
                rule.code,
                rule.name,
                "a quantized model's `device_map` may name a GPU with no index, and nothing checks that",
                'turn "cuda" into `{"": torch.cuda.current_device()}`, or use accelerate 1.13 or later',
                tuple(step_at(*note) for note in notes),
                fix_of(_with_an_index(device_map), device_map),
            )


def _with_an_index(device_map: Site) -> Patch | None:
    if not is_repeatable(device_map.node) or (torch := module_name(device_map, "torch")) is None:
        return None
    indexed, given = f'{{"": {torch.name}.cuda.current_device()}}', device_map.text
    text = indexed if isinstance(device_map.node, tree.Constant) else f'{indexed} if {given} == "cuda" else {given}'
    return Patch("unsafe", "Map the model to the current GPU", [*torch.splices, replace(device_map, text)])


def _skipped_moves(case: Case) -> Iterator[Finding]:
    """`if gpu is not None: x = x.cuda(gpu)`, on the way to the failure."""
    for statement in filter(None, reversed(case.statements)):
        source = statement.source
        for node in source.scope(statement.node).walk():
            match node:
                case tree.If(tree.Compare([device, tree.Constant(None)], ["is not" | "!="]) as test, body, []) if (
                    node.end <= statement.node.start and _moves_to(source, body, source.text(device))
                ):
                    yield from _skipped_move(case, Site(source, test), Site(source, device))


def _moves_to(source: Source, body: list[tree.Stmt], device: str) -> bool:
    calls = [node for each in body for node in each.walk() if called_name(node) in ("to", "cuda")]
    return any(source.text(each.value) == device for c in calls if isinstance(c, tree.Call) for each in c.arguments)


def _skipped_move(case: Case, test: Site, device: Site) -> Iterator[Finding]:
    skipped = step_at(test, f"skips the move when `{device.text}` is None")
    ranks = [verdict_finding(each) for each in case.verdicts(["local-rank-unset"], everywhere=True)]
    yield from (with_fields(finding, trace=(*finding.trace, skipped)) for finding in ranks)
    if not ranks:
        message = f"if `{device.text}` is None, this data stays on the CPU"
        trace = tuple(step_at(*note) for note in origins(device))
        yield finding_at(skipped, NO_RULE, "mixed-devices", message, "move the data to the model's device", trace)


def device_map_notes(case: Case) -> list[Note]:
    return [Note(site, "may offload some layers") for site in dict.fromkeys(site for site, _ in _loads(case))]


# By the name of the known error.
SUSPECTS: dict[str, Callable[[Case], Iterator[Finding]]] = {
    "quantized-model-without-index": _unchecked_maps,
    "mixed-devices": _skipped_moves,
}
LEADS: dict[str, Callable[[Case], list[Note]]] = {
    "offloaded-model-moved": device_map_notes,
    "meta-tensor-copied": device_map_notes,
}

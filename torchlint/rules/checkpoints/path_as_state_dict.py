from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.checkpoints.loads import PathGivenAsWeights
from torchlint.fixes.imports import module_name
from torchlint.fixes.patch import Patch, replace
from torchlint.flow.events import Site
from torchlint.rules.rule import Context, Report, rule
from torchlint.rules.wording import quoted


@rule("TL307", "path-as-state-dict", "`load_state_dict` is given a file's name", on=PathGivenAsWeights)
def check(event: PathGivenAsWeights, context: Context) -> Iterator[Report]:
    if event.scene.is_inevitable() and not event.scene.error_is_expected:
        yield Report(
            "error",
            f"{quoted(event.written, 'this')} is a path, but `load_state_dict` takes the weights themselves",
            label="raises TypeError",
            help='read the file with `torch.load(path, map_location="cpu")`',
            fix=lambda: _fix(event.written),
        )


def _fix(path: Site | None) -> Patch | None:
    if path is None or (torch := module_name(path, "torch")) is None:
        return None
    loaded = replace(path, f'{torch.name}.load({path.text}, map_location="cpu")')
    return Patch("unsafe", "Load the file", [*torch.splices, loaded])

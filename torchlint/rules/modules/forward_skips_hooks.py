from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.modules.structure import HooksSkipped
from torchlint.fixes.patch import Patch, Splice
from torchlint.flow.events import Note, Site
from torchlint.rules.rule import Context, Report, rule
from torchlint.source import tree


@rule("TL614", "forward-skips-hooks", "`forward` is called directly on a module that has hooks", on=HooksSkipped)
def check(event: HooksSkipped, context: Context) -> Iterator[Report]:
    if event.scene.is_inevitable():
        yield Report(
            "error",
            "calling `forward` directly skips the module's hooks",
            label="the hook doesn't run",
            help="call the module itself",
            trace=(Note(event.hook, "the hook is registered here"),),
            fix=lambda: _fix(event.scene.site),
        )


def _fix(site: Site) -> Patch:
    assert isinstance(site.node, tree.Call) and isinstance(site.node.func, tree.Attribute)
    method = site.node.func
    return Patch("unsafe", "Call the module", [Splice(site.source, method.value_end, method.end, "")])

from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.distributed.local_rank import OptionDeclared, ignores_local_rank, supplies_local_rank
from torchlint.fixes.imports import module_name
from torchlint.fixes.patch import Patch, Splice, add_argument, replace
from torchlint.library.packages.argparse_options import LOCAL_RANK_FLAGS
from torchlint.rules.rule import Context, Report, rule
from torchlint.source import tree


@rule(
    "TL701", "local-rank-unset", "A `--local_rank` option stays None under torchrun", on=OptionDeclared, is_local=True
)
def check(event: OptionDeclared, context: Context) -> Iterator[Report]:
    flag = next((flag for flag in event.flags if flag in LOCAL_RANK_FLAGS), None)
    source = event.scene.site.source
    if not flag or not event.may_stay_none or supplies_local_rank(source, context.analysis):
        return
    if not ignores_local_rank(source, context.analysis.imported):
        yield Report(
            "warning",
            f"`{flag}` stays None under `torchrun`, which passes the rank only in `LOCAL_RANK`",
            label="has no default, and this file never reads `LOCAL_RANK`",
            help='default to `int(os.environ.get("LOCAL_RANK", 0))`, and accept both spellings of the flag',
            fix=lambda: _fix(event, context),
        )


def _fix(event: OptionDeclared, context: Context) -> Patch | None:
    site = event.scene.site
    assert isinstance(site.node, tree.Call)
    arguments = site.node.arguments
    if any(each.star for each in arguments) or (os := module_name(site, "os")) is None:
        return None
    keywords = {each.keyword: each for each in arguments}
    default = f'int({os.name}.environ.get("LOCAL_RANK", 0))'
    added = [] if "type" in keywords else ["type=int"]
    splices = list(os.splices)
    declared = {flag for each in context.analysis.events_of(OptionDeclared) for flag in each.flags}
    last_flag = [each for each in arguments if not each.keyword][-1]
    for flag in LOCAL_RANK_FLAGS:
        if flag not in declared:
            splices.append(Splice(site.source, last_flag.end, last_flag.end, f', "{flag}"'))
    if "default" in keywords:
        splices.append(replace(site.at(keywords["default"].value), default))
    else:
        added.append(f"default={default}")
    if added:
        splices += add_argument(site, ", ".join(added))
    return Patch("unsafe", "Default to `LOCAL_RANK`", splices)

from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.api.compatibility import is_behind_a_version_check, is_patched
from torchlint.detectors.api.standing import is_called_by_name, short_name
from torchlint.detectors.api.uses import KeywordRejected
from torchlint.fixes.arguments import rename_keyword
from torchlint.fixes.patch import Patch
from torchlint.library.core.keywords import covers, is_near_miss, libraries_of, nearest_keyword
from torchlint.rules.rule import Context, Report, rule

_MOST_LISTED = 8


@rule("TL804", "unknown-keyword", "No release of the function takes this keyword", on=KeywordRejected, is_local=True)
def check(event: KeywordRejected, context: Context) -> Iterator[Report]:
    site, nearest = event.scene.site, nearest_keyword(event.keyword, event.unused)
    # A release that the table lacks may have new keywords, but none that is a typo of an old one.
    is_typo = any(is_near_miss(event.keyword, each) for each in event.unused)
    if (
        (is_typo or all(covers(each, context.versions) for each in libraries_of(event.function)))
        and is_called_by_name(site.parent, event.function)
        and not (event.scene.error_is_expected or is_patched(site, event.function))
        and not is_behind_a_version_check(event, context.analysis)
    ):
        listed = ", ".join(f"`{each}`" for each in event.unused) if len(event.unused) <= _MOST_LISTED else ""
        yield Report(
            "error",
            f"`{short_name(event.function)}` has no keyword `{event.keyword}`",
            label="raises TypeError",
            help=f"did you mean `{nearest}`?" if nearest else "drop it" + f", or use one of {listed}" * bool(listed),
            fix=lambda: (
                Patch("unsafe", f"Rename it to `{nearest}`", rename_keyword(site, nearest)) if nearest else None
            ),
        )

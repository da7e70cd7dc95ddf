"""The engine finds these, since only it knows what the other rules found."""

from torchlint.rules.rule import Rule

UNUSED_SUPPRESSION = Rule("TL005", "unused-suppression", "A suppression comment silences nothing", is_default=False)

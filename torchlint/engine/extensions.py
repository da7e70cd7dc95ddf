"""Puts what a configuration adds to torchlint in force: its libraries, its plugins and its banned methods.

The analysis asks for specs in hundreds of places, so they are the process's state, and change only between files.
"""

from __future__ import annotations

from functools import partial
from pathlib import Path
from weakref import WeakKeyDictionary

from torchlint.config.libraries import described_packages
from torchlint.config.settings import Settings
from torchlint.detectors.api import banned
from torchlint.detectors.registration import use_detectors
from torchlint.library.core.specs import use_packages
from torchlint.rules.plugins.loading import load_plugin
from torchlint.source.workspace import Workspace

_NOTHING = ((), frozenset[str](), (), ())

_in_force: object = _NOTHING
_answered_under: WeakKeyDictionary[Workspace, object] = WeakKeyDictionary()


def use_extensions(path: Path, workspace: Workspace, settings: Settings) -> None:
    """Before a file is analyzed. It costs nothing while the configuration stays the same."""
    global _in_force
    packages = described_packages(settings.libraries) if settings.libraries else {}
    # A package's own files are checked with the source of their neighbours, as they are without a spec.
    around = frozenset(name for name in packages if _is_in_package(path, name, workspace))
    wanted = settings.libraries, around, settings.plugins, settings.banned_api
    if wanted != _in_force:
        detectors = [partial(banned.register, dict(settings.banned_api))] if settings.banned_api else []
        use_packages({name: each for name, each in packages.items() if name not in around})
        use_detectors(
            [*detectors, *(each for plugin in settings.plugins for each in load_plugin(plugin).subscriptions)]
        )
        _in_force = wanted
    if _answered_under.get(workspace, _NOTHING) != wanted:
        workspace.forget_answers()
        _answered_under[workspace] = wanted


def _is_in_package(path: Path, package: str, workspace: Workspace) -> bool:
    """A repository, or a folder of scripts, may have the package's name too."""
    return any(each.name == package and workspace.is_file(each / "__init__.py") for each in path.parents)

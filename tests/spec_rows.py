"""Finds what the specs name, in them and in the installed packages."""

import pkgutil
from contextlib import suppress

from torchlint.library.core.specs import package_of, spec_of


def named(owner, **values):
    """The members of a module or a class whose specs have these values."""
    specs = (spec_of(name) for name in package_of(owner).named if name.rpartition(".")[0] == owner)
    return {spec.short_name for spec in specs if all(getattr(spec, key) == value for key, value in values.items())}


def lookup(name):
    with suppress(ImportError, AttributeError):
        return pkgutil.resolve_name(name)
    return None

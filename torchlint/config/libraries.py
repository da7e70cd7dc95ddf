"""The spec files that `libraries` names."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from copy import deepcopy
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from torchlint.config.errors import UsageError
from torchlint.config.reading import read_toml_text

if TYPE_CHECKING:  # a run that the cache answers only reads the files
    from torchlint.library.core.spec_files import PackageSpec, Row

_NEEDED_BY_MODELS = {"layer": "instance", "collective on shards": "parameters"}


class SpecFile(NamedTuple):
    path: Path
    text: str

    @classmethod
    def read(cls, path: Path) -> SpecFile:
        file = cls(path, read_toml_text(path))
        if not file.package.isidentifier():
            raise UsageError(f"{path}: a spec file is named after the package's import name, as in `acme_vision.toml`")
        if file.package in sys.stdlib_module_names or file.package == "stdlib":
            raise UsageError(f"{path}: a spec file can't describe the standard library")
        return file

    @property
    def package(self) -> str:
        return self.path.name.partition(".")[0]


@lru_cache(maxsize=32)
def described_packages(files: tuple[SpecFile, ...]) -> Mapping[str, PackageSpec]:
    """Each with torchlint's own rows, if it has any, and then the files'. Raises UsageError."""
    from torchlint.library.core.schema import SpecError
    from torchlint.library.core.spec_files import PackageSpec, add_file
    from torchlint.library.core.specs import built_in_package

    packages: dict[str, PackageSpec] = {}
    for file in files:
        if file.package not in packages:
            own = deepcopy(built_in_package(file.package))
            packages[file.package] = own or PackageSpec(file.package, is_always_installed=True)
        try:
            add_file(packages[file.package], str(file.path), file.text, _check_row)
        except SpecError as error:
            raise UsageError(str(error)) from error
    return packages


def _check_row(names: list[str], row: Row) -> None:
    """What the row's schema can't tell."""
    from torchlint.library.core.schema import SpecError
    from torchlint.library.core.spec_files import BEHAVIOUR
    from torchlint.library.core.specs import built_in_values
    from torchlint.library.dispatch.assembly import modelled_names
    from torchlint.rules.registry import suggestion

    for key in row.keys() & {"model", "sizes"}:
        value, known = " ".join(row[key]) if key == "sizes" else row[key], built_in_values(key)
        if value not in known:
            hint = suggestion(value, known) or ": it takes a value that one of torchlint's own rows has"
            raise SpecError(f"`{key}` can't be {value!r}{hint}")
    if (needed := _NEEDED_BY_MODELS.get(row.get("model", ""))) and not row.get(needed):
        raise SpecError(f"the `model` {row['model']!r} needs `{needed}` in the same row")
    if taken := [(name, key) for key in row.keys() & BEHAVIOUR for name in names if name in modelled_names()]:
        raise SpecError("torchlint has a model of `{}` already, which `{}` can't replace".format(*taken[0]))

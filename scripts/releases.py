"""Reads what an unpacked wheel defines without importing it, since old releases don't run on a current Python.

The scripts that use this take a folder of `LIBRARY/VERSION/` folders. torch's must be its macOS wheels, which are
small, and whose linker keeps every string whole:

    pip install --no-deps --only-binary :all: --python-version 3.8 --platform macosx_11_0_x86_64 \
        --target FOLDER/torch/1.12.1 torch==1.12.1
"""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Iterator
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from packaging.version import Version

# torch's argument parser is built from strings such as "softmax(Tensor input, int64_t dim)".
_PARSER_SIGNATURE = re.compile(rb"(?<=\0)(\w\w+|[a-z])\(((?:[A-Za-z*][ -~]*)?)\)(?:\|\w+)?(?=\0)")
_PARSER_PARAMETER = re.compile(r"(?:^|, ?)[A-Za-z:][\w:<>\[\]?*]* +(\w+)(?==|,|$)")
_NUMPY_ALIASES = {"dim": ["axis"], "keepdim": ["keepdims"], "input": ["x", "a", "x1"], "other": ["x2"]}
_KEEPS_THE_SIGNATURE = re.compile(
    r"deprecated|no_grad|weak_(script|module)|exposed_in|contextmanager|_(exception|time)_logger|jit\.(unused|ignore)"
    r"|_script_if_tracing|_disable_dynamo|_handle_torch_function|fx\.wrap"
)


class Native(NamedTuple):
    name: str


class Defined(NamedTuple):
    module: str
    node: ast.stmt


Definition = Native | Defined | str  # a string is a module


def releases(folder: Path, library: str) -> list[Release]:
    return [Release(each) for each in sorted(folder.glob(f"{library}/*"), key=lambda each: Version(each.name))]


class Release:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.series = ".".join(root.name.split(".")[:2])
        self._bodies: dict[str, list[ast.stmt]] = {}
        self._searching: set[tuple[str, str]] = set()

    @cached_property
    def native_keywords(self) -> dict[str, set[str]]:
        """Functions and methods of one name are taken together."""
        found: dict[str, set[str]] = {}
        for library in self.root.glob("torch/lib/libtorch_python*"):
            for name, parameters in _PARSER_SIGNATURE.findall(library.read_bytes()):
                keywords = _PARSER_PARAMETER.findall(parameters.decode())
                aliases = [alias for keyword in keywords for alias in _NUMPY_ALIASES.get(keyword, ())]
                if keywords or not parameters:
                    found.setdefault(name.decode(), set()).update(keywords, aliases)
        return found

    def file(self, module: str) -> Path | None:
        return _file(self.root, module)

    def body(self, module: str) -> list[ast.stmt]:
        if module not in self._bodies:
            file = self.file(module)
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                self._bodies[module] = list(_flattened(ast.parse(file.read_bytes()).body)) if file else []
        return self._bodies[module]

    def names(self, module: str) -> set[str]:
        found = {name for statement in self.body(module) for name in _bound(statement)}
        for statement in self.body(module):
            if isinstance(statement, ast.ImportFrom) and statement.names[0].name == "*":
                found |= self.names(self._absolute(module, statement))
        return found - {"*"}

    def find(self, dotted: str) -> Definition | None:
        module, _, name = dotted.rpartition(".")
        if module == "torch.Tensor":
            tensor = self._member("torch", "Tensor")
            return (self.method(tensor, name) if isinstance(tensor, Defined) else None) or self._native(name)
        owner = module if self.file(module) or not module else self.find(module)
        if isinstance(owner, str):
            member = self._member(owner, name) if owner else None  # a function may hide the module that it is from
            is_module = self.file(dotted) and (member is None or (isinstance(member, Native) and name != "tensor"))
            return dotted if is_module else member
        return self.method(owner, name) if isinstance(owner, Defined) else None

    def method(self, cls: Defined, name: str) -> Definition | None:
        if not isinstance(cls.node, ast.ClassDef):
            return None
        for statement in reversed(list(_flattened(cls.node.body))):
            if name in _bound(statement):
                return Defined(cls.module, statement)
        bases = (self._value(cls.module, base) for base in cls.node.bases)
        return next(filter(None, (self.method(base, name) for base in bases if isinstance(base, Defined))), None)

    def keywords(self, definition: Definition | None) -> set[str] | None:
        """None if a call may take any."""
        match definition:
            case Native(name):
                return self.native_keywords[name]
            case Defined(_, ast.ClassDef() as node) if _is_plainly_decorated(node):
                return self.keywords(self.method(definition, "__init__") or self.method(definition, "__new__"))
            case Defined(_, ast.FunctionDef(args=args) as node) if _is_plainly_decorated(node) and not args.kwarg:
                return {each.arg for each in (*args.args, *args.kwonlyargs)} - {"self", "cls"}
        return None

    def _native(self, name: str) -> Native | None:
        return Native(name) if name in self.native_keywords else None

    def _member(self, module: str, name: str) -> Definition | None:
        if (module, name) in self._searching:
            return None
        self._searching.add((module, name))
        try:
            found = (self._binding(module, statement, name) for statement in reversed(self.body(module)))
            native = self._native(name) if module == "torch" or module.startswith("torch._C") else None
            return next(filter(None, found), native)
        finally:
            self._searching.remove((module, name))

    def _binding(self, module: str, statement: ast.stmt, name: str) -> Definition | None:
        match statement:
            case ast.ImportFrom(names=[ast.alias("*")]):
                origin = self._absolute(module, statement)
                return self._member(origin, name) if self._exports(origin, name) else None
            case _ if name not in _bound(statement):
                return None
            case ast.ImportFrom(names=aliases):
                origin = self._absolute(module, statement)
                member = next(each.name for each in aliases if (each.asname or each.name) == name)
                submodule = f"{origin}.{member}" if self.file(f"{origin}.{member}") else None
                return self._member(origin, member) or submodule or Defined(module, statement)
            case ast.Import(names=aliases):
                return next((each.name for each in aliases if each.asname == name), name)
            case ast.Assign(value=value):
                return self._value(module, value) or Defined(module, statement)
        return Defined(module, statement)

    def _value(self, module: str, node: ast.expr) -> Definition | None:
        match node:
            case ast.Name(name):
                return self._member(module, name)
            case ast.Subscript(value) | ast.Call(ast.Name("_add_docstr"), [value, *_]):
                return self._value(module, value)
            case ast.Call(ast.Name("boolean_dispatch"), keywords=keywords):
                return self._value(module, next(each.value for each in keywords if each.arg == "if_false"))
            case ast.Attribute(value, name):
                owner = self._value(module, value)
                return self.find(f"{owner}.{name}") if isinstance(owner, str) else self._native(name)
        return None

    def _exports(self, module: str, name: str) -> bool:
        for statement in self.body(module):
            match statement:
                case ast.Assign([ast.Name("__all__")], ast.List(items) | ast.Tuple(items)):
                    return any(isinstance(each, ast.Constant) and each.value == name for each in items)
        return not name.startswith("_") and bool(self.file(module))

    def _absolute(self, module: str, statement: ast.ImportFrom) -> str:
        file = self.file(module)
        depth = len(module.split(".")) - statement.level + (file is not None and file.name == "__init__.py")
        package = module.split(".")[:depth] if statement.level else []
        return ".".join([*package, *filter(None, [statement.module])])


@cache
def _file(root: Path, module: str) -> Path | None:
    if not module:
        return None
    path = root.joinpath(*module.split("."))
    return next((each for each in (path / "__init__.py", path.with_suffix(".py")) if each.is_file()), None)


def _flattened(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    """Without what is there only for type checkers and TorchScript."""
    for statement in body:
        match statement:
            case ast.If(test, taken, otherwise):
                yield from _flattened(otherwise if ast.unparse(test).endswith("TYPE_CHECKING") else otherwise + taken)
            case ast.Try(body=tried):
                yield from _flattened(tried)
            case ast.FunctionDef(decorator_list=[first, *_]) if "overload" in ast.unparse(first):
                pass
            case _:
                yield statement


@cache
def _bound(statement: ast.stmt) -> list[str]:
    match statement:
        case ast.FunctionDef(name) | ast.ClassDef(name) | ast.AnnAssign(ast.Name(name), value=ast.expr()):
            return [name]
        case ast.Assign(targets):
            return [each.id for each in targets if isinstance(each, ast.Name)]
        case ast.Import(aliases) | ast.ImportFrom(names=aliases):
            return [each.asname or each.name.partition(".")[0] for each in aliases]
    return []


def _is_plainly_decorated(node: ast.ClassDef | ast.FunctionDef) -> bool:
    return all(_KEEPS_THE_SIGNATURE.search(ast.unparse(each).partition("(")[0]) for each in node.decorator_list)

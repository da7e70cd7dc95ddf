"""Lists, numbers and NumPy arrays: a tensor that is made from one is on the CPU."""

from __future__ import annotations

from collections.abc import Hashable

from torchlint.flow.arguments import Call
from torchlint.flow.events import Note, Site
from torchlint.flow.logic import Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, UNKNOWN, Const, Value, certainty, options
from torchlint.flow.values.containers import Seq, Slice, elements_of
from torchlint.flow.values.external import External
from torchlint.flow.values.facts import MADE_BY, TYPE
from torchlint.flow.values.symbols import Symbol, result_of
from torchlint.library.core.registry import Registry
from torchlint.library.core.schema import Spec
from torchlint.library.core.specs import spec_of
from torchlint.library.facts.dtypes import FLOATS, KnownDType
from torchlint.library.facts.shapes import ANY_SHAPE, Shape

_NUMBERS = ("builtins.int", "builtins.float")
_TYPES = ("numpy.ndarray", "builtins.list", "torch.Size", *_NUMBERS)
_NUMPY_DTYPES = {"float": "float64", "double": "float64", "int": "int64"}
_KEEP_THE_DTYPE = ("reshape", "transpose", "copy", "flatten", "ravel", "squeeze", "clip", "round")
_KEEP_DOUBLES = ("mean", "std", "min", "max", "sum")
_GENERATORS = ("numpy.random.default_rng", "numpy.random.RandomState")


class Array(Symbol):
    """What is known to be a NumPy array, or a part of one."""

    __slots__ = ("dtype", "shape", "site")

    def __init__(self, site: Site, dtype: Value = UNKNOWN, shape: Shape = ANY_SHAPE) -> None:
        super().__init__()
        self.site = site
        self.dtype = dtype
        self.shape = shape
        self.excluded = (None,)
        TYPE.learn(self, "numpy.ndarray")

    def identity(self) -> Hashable:
        return Array, self.dtype.identity(), self.shape

    def merged_with(self, other: Value) -> Value:
        return self

    def is_instance(self, m: Machine, name: str) -> Guard:
        return certainty(False) if name.startswith("torch.") else super().is_instance(m, name)

    def attribute(self, m: Machine, name: str) -> Value:
        return Array(self.site, self.dtype) if name == "T" else self.cell(name)

    def item(self, m: Machine, key: Value, site: Site) -> Value:
        row = self.shape.changed_by(-1) if is_number(key) else ANY_SHAPE
        return Array(self.site, self.dtype, self.shape if isinstance(key, Slice) else row)

    def operate(self, m: Machine, operator: str, other: Value, site: Site, reflected: bool) -> Value | None:
        if not is_host_data(other) or operator[0] in "=!<>":
            return None
        if (
            operator == "/"
            and isinstance(self.dtype, KnownDType)
            and self.dtype.name not in FLOATS
            and is_number(other)
        ):
            return Array(self.site, KnownDType("float64", (Note(site, "NumPy divides whole numbers into float64"),)))
        return Array(self.site, next(filter(_is_double, (self.dtype, dtype_of_host_data(m, other, None))), UNKNOWN))

    def call_method(self, m: Machine, name: str, call: Call) -> Value:
        if name == "astype":
            return Array(self.site, _named_dtype(m, call.argument(0, "dtype"), call.site), self.shape)
        is_kept = name in _KEEP_THE_DTYPE or (name in _KEEP_DOUBLES and _is_double(self.dtype) and bool(call.values()))
        return Array(self.site, self.dtype) if is_kept else host_data()


def host_data(kind: str = "builtins.list") -> Symbol:
    data = Symbol()
    TYPE.learn(data, kind)
    return data


def _array(m: Machine, spec: Spec, call: Call) -> Value:
    name, first, given = spec.short_name, m.narrow(call.argument(0)), call.named("dtype")
    is_random, size = spec.name.startswith("numpy.random."), call.argument(2, "size")
    if spec.dtype == "input":
        dtype = dtype_of_host_data(m, first, call.site)
        dtype = dtype if _is_double(dtype) else UNKNOWN
    elif spec.dtype == "int64" and size is ABSENT:
        return result_of(spec.name)
    else:
        dtype = KnownDType(str(spec.dtype), (Note(call.site, f"NumPy makes {spec.dtype}"),))
    if is_random and (not call.values() or (name in ("uniform", "normal") and size is ABSENT)):
        return host_data("builtins.float")
    size = first if name in ("zeros", "ones") else size if is_random else ABSENT
    is_vector = name == "linspace" or (is_number(size) and name not in ("rand", "randn"))
    shape = Shape(1, True) if is_vector else ANY_SHAPE
    return Array(call.site, dtype if given is ABSENT else _named_dtype(m, given, call.site), shape)


def _ufunc(m: Machine, spec: Spec, call: Call) -> Value:
    """It gives a tensor for a tensor."""
    first = m.narrow(call.argument(0))
    return _array(m, spec, call) if isinstance(first, Array | Seq | Const) else result_of(spec.name)


def drawn(m: Machine, generator: Symbol, name: str, call: Call) -> Value | None:
    """A method of a NumPy generator does what the function of that name does."""
    if MADE_BY.of(generator) not in _GENERATORS:
        return None
    specs = (spec_of(f"{owner}.{name}") for owner in ("numpy.random.Generator", "numpy.random"))
    return next((_array(m, spec, call) for spec in specs if spec.model == "array"), None)


def dtype_of_host_data(m: Machine, value: Value, site: Site | None) -> Value:
    """The dtype of an array, or float64 for a list that has such an array in it or, given a `site`, a float."""
    if isinstance(value, Array):
        return value.dtype
    if isinstance(value, Const) and isinstance(value.value, float) and site:
        return KnownDType("float64", (Note(site, "NumPy makes float64"),))
    items = elements_of(m, value).items[:4] if isinstance(value, Seq) and value.kind != "iterator" else ()
    nested = (dtype_of_host_data(m, each, site) for each in items if each is not value)
    return next(filter(_is_double, nested), UNKNOWN)


def _is_double(dtype: Value) -> bool:
    return isinstance(dtype, KnownDType) and dtype.name == "float64"


def _named_dtype(m: Machine, value: Value, site: Site) -> Value:
    value = m.narrow(value)
    name = value.name.rpartition(".")[2] if isinstance(value, External) else m.constant(value)
    name = _NUMPY_DTYPES.get(str(name), str(name))
    is_known = name in ("float16", "float32", "float64", "int32", "int64", "uint8")
    return KnownDType(name, (Note(site, f"this array is {name}"),)) if is_known else UNKNOWN


def _given_by_its_maker(symbol: Symbol) -> str | None:
    maker = MADE_BY.of(symbol)
    return spec_of(maker).gives if maker else None


def is_number(value: Value) -> bool:
    return all(isinstance(each, Const) or (isinstance(each, Symbol) and _is_a_number(each)) for each in options(value))


def _is_a_number(symbol: Symbol) -> bool:
    is_a_size = TYPE.of(symbol.parent) == "torch.Size"
    return is_a_size or TYPE.of(symbol) in _NUMBERS or _given_by_its_maker(symbol) == "number"


def is_host_data(value: Value) -> bool:
    return all(
        isinstance(each, Const | Seq) or (isinstance(each, Symbol) and _is_known(each)) for each in options(value)
    )


def _is_known(symbol: Symbol) -> bool:
    if TYPE.of(symbol) in _TYPES or _given_by_its_maker(symbol):
        return True
    # A part of an array is one too, but a list may hold tensors.
    return symbol.parent is not None and TYPE.of(symbol.parent) != "builtins.list" and _is_known(symbol.parent)


def register(registry: Registry) -> None:
    registry.family(_array, "array")
    registry.family(_ufunc, "ufunc")

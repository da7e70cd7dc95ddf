"""A size is an integer, or a polynomial over unknowns: `4 * d`, `d // heads` and `3 * d` stay comparable."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from typing import Literal, NamedTuple

_serials = itertools.count()
_MAX_TERMS = 12
_MAX_POWER = 16
_MAX_LENGTH = 200  # in factors. `min(n, n + k)` holds `n` twice, so a chain of them doubles with each link
LARGEST = 1 << 62
_MAX_COEFFICIENT = LARGEST * LARGEST


class Variable:
    """A "setting" is given to a constructor, and a "sample" is each index of a dataset in turn."""

    __slots__ = ("name", "origin", "serial")

    length = 1

    def __init__(self, name: str = "?", origin: Literal["setting", "batch", "sample", "other"] = "other") -> None:
        self.name = name
        self.origin = origin
        self.serial = next(_serials)

    def __str__(self) -> str:
        return self.name


class Applied(NamedTuple):
    """A function that no polynomial stands for, such as `n // 2`. Equal operands give the same unknown."""

    function: str
    operands: tuple[Size, ...]

    @property
    def length(self) -> int:
        return 1 + sum([each.length for each in self.operands if isinstance(each, Polynomial)])

    def __str__(self) -> str:
        if self.function.isalpha():
            return f"{self.function}({', '.join(map(str, self.operands))})"
        return f" {self.function} ".join(map(_enclosed, self.operands))


class BatchSize(int):
    """A loader's batch size. It keeps this type for as long as operations only move its axis."""

    __slots__ = ()


class OneOutput(int):
    """The 1 that a layer with a single output gives, as against one that is added in order to broadcast."""

    __slots__ = ()


class Channels(int):
    """The number that a convolution gave, which shows the axis that has it to be the channels."""

    __slots__ = ()


Factor = Variable | Applied
Monomial = frozenset[tuple[Factor, int]]  # each with its exponent, which is negative in a divisor
Coefficient = int | Fraction
Terms = dict[Monomial, Coefficient]

_ONE: Monomial = frozenset()


class Polynomial:
    __slots__ = ("_hash", "alone", "factors", "length", "terms")

    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        self.factors: set[Factor] = set()
        self.alone: Factor | None = None
        self.length = self._hash = 0
        for monomial, value in terms.items():
            self._hash ^= hash((monomial, value.numerator))
            for factor, power in monomial:
                self.factors.add(factor)
                self.length += factor.length
                if power == 1 and len(monomial) == len(terms) == value == 1:
                    self.alone = factor

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Polynomial) and self._hash == other._hash and self.terms == other.terms

    def __add__(self, other: Size) -> Size:
        return self if not other else _sum([*self.terms.items(), *_terms(other).items()])

    __radd__ = __add__

    def __neg__(self) -> Size:
        return _sum([(monomial, -value) for monomial, value in self.terms.items()])

    def __sub__(self, other: Size) -> Size:
        if not other or self == other:
            return 0 if other else self
        return _sum([*self.terms.items(), *[(monomial, -value) for monomial, value in _terms(other).items()]])

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __mul__(self, other: Size) -> Size:
        if isinstance(other, int):
            return self if other == 1 else _sum([(monomial, value * other) for monomial, value in self.terms.items()])
        pairs = itertools.product(self.terms.items(), other.terms.items())
        return _sum([(_times(left, right), a * b) for (left, a), (right, b) in pairs])

    __rmul__ = __mul__

    def __str__(self) -> str:
        if any(each.name == "?" for each in variables(self)):
            return "?"
        if len(self.terms) == 1 and (factor := as_factor(self)):
            return str(factor)
        written = sorted(
            (value < 0, not monomial, _written(monomial, value if value > 0 else -value))
            for monomial, value in self.terms.items()
        )
        return " ".join(f"{'-' if is_negative else '+'} {text}" for is_negative, _, text in written).removeprefix("+ ")


Size = int | Polynomial


def unknown(factor: Factor | None = None) -> Polynomial:
    if factor is None or factor.length > _MAX_LENGTH:
        factor = Variable()
    return Polynomial({frozenset([(factor, 1)]): 1})


def constant(number: float) -> Size:
    return _sum([(_ONE, Fraction(number))])


def as_factor(size: Size) -> Factor | None:
    """The unknown that the size is, with nothing added or multiplied."""
    return size.alone if isinstance(size, Polynomial) else None


def variables(size: Size) -> Iterator[Variable]:
    for factor in size.factors if isinstance(size, Polynomial) else ():
        if isinstance(factor, Variable):
            yield factor
        else:
            yield from (each for operand in factor.operands for each in variables(operand))


def is_settled(size: Size) -> bool:
    """Whether the code and its settings decide it, and no data."""
    if isinstance(size, int):
        return True
    for factor in size.factors:
        if not (factor.origin == "setting" if isinstance(factor, Variable) else all(map(is_settled, factor.operands))):
            return False
    return True


def is_batch(size: Size) -> bool:
    factor = as_factor(size)
    return isinstance(size, BatchSize) or (isinstance(factor, Variable) and factor.origin == "batch")


def is_every_sample(index: object) -> bool:
    return isinstance(index, Polynomial) and isinstance(index.alone, Variable) and index.alone.origin == "sample"


def product(sizes: Iterable[Size]) -> Size:
    factors = [each for each in sizes if each != 1]
    total = factors[0] if len(factors) == 1 else math.prod(factors)
    return unknown() if isinstance(total, int) and abs(total) >= LARGEST else total


def quotient(dividend: Size, divisor: Size) -> Size:
    """With no rounding."""
    if dividend == divisor != 0:
        return 1
    if len(terms := _terms(divisor)) == 1:
        [(monomial, value)] = terms.items()
        if divisor == 1 and isinstance(dividend, Polynomial):
            return dividend
        inverse = value if value in (1, -1) else 1 / Fraction(value)
        return Polynomial({frozenset([(factor, -power) for factor, power in monomial]): inverse}) * dividend
    for first, second in itertools.product(_terms(dividend).items(), list(terms.items())[:1]):
        guess = quotient(_sum([first]), _sum([second]))
        if guess * divisor == dividend:
            return guess
    return unknown(Applied("/", (dividend, divisor)))


def floor_quotient(dividend: Size, divisor: Size) -> Size:
    """A product that is divided by a setting, as a width is by its heads, is taken to leave no remainder."""
    if isinstance(divisor, Polynomial):
        factors = dividend.factors if isinstance(dividend, Polynomial) and len(dividend.terms) == 1 else set()
        is_even = factors and len(divisor.terms) == 1 and (is_settled(divisor) or divisor.factors <= factors)
        return quotient(dividend, divisor) if is_even else unknown(Applied("//", (dividend, divisor)))
    if divisor <= 1:
        return dividend if divisor == 1 else unknown()
    if isinstance(dividend, int):
        return dividend // divisor
    whole, rest = divmod(dividend.terms.get(_ONE, 0), divisor)
    if all(value % divisor == 0 for monomial, value in dividend.terms.items() if monomial):
        return _sum(
            [*((monomial, value // divisor) for monomial, value in dividend.terms.items() if monomial), (_ONE, whole)]
        )
    reduced = _sum([*(each for each in dividend.terms.items() if each[0]), (_ONE, rest)])
    return unknown(Applied("//", (reduced, divisor))) + whole


def smaller(first: Size, second: Size) -> Size:
    order = sign(first - second)
    return unknown(Applied("min", (first, second))) if order is None else second if order > 0 else first


def applied(function: str, *operands: Size) -> Size:
    if function in _FUNCTIONS:
        return _FUNCTIONS[function](*operands)
    return unknown(Applied(function, operands))


_FUNCTIONS: dict[str, Callable[[Size, Size], Size]] = {"/": quotient, "//": floor_quotient, "min": smaller}


def sign(size: Size) -> int | None:
    """-1 or 1 if it is never above, or below, zero. Unknowns aren't negative."""
    signs = {1 if value > 0 else -1 for value in _terms(size).values()}
    return None if len(signs) > 1 else signs.pop() if signs else 0


def is_never_zero(size: Size) -> bool:
    return bool(sign(size)) and _ONE in _terms(size)


def differ(first: Size, second: Size) -> bool:
    """Whether two sizes that aren't zero differ, whatever the unknowns are."""
    if isinstance(first, int) and isinstance(second, int):
        return first != second
    if any(isinstance(each, Polynomial) and not each.factors for each in (first, second)):
        return False  # a fraction: something was wrongly taken to divide
    if is_never_zero(first - second):
        return True
    ratio = _terms(quotient(first, second)) if _terms(first).keys() == _terms(second).keys() else {}
    return ratio.keys() == {_ONE} and ratio[_ONE] != 1


def solved(zero: Size) -> tuple[Factor, Size] | None:
    """What one unknown must be, for the size to be zero. Settings come last, since they are what messages name."""
    if not isinstance(zero, Polynomial) or sign(zero):
        return None
    for factor in sorted(zero.factors, key=_precedence) if len(zero.factors) > 1 else zero.factors:
        holding = [term for term in zero.terms.items() if any(each == factor for each, _ in term[0])]
        if len(holding) == 1 and (factor, 1) in holding[0][0]:
            term = _sum(holding)
            value = quotient(term - zero, quotient(term, unknown(factor)))
            if not _mentions(value, factor):
                return factor, value
    return None


def substituted(size: Size, value_of: Callable[[Factor], Size | None]) -> Size:
    if isinstance(size, int):
        return size
    if size.alone:
        return size if (value := value_of(size.alone)) is None else value
    values = {factor: value for factor in size.factors if (value := value_of(factor)) is not None}
    if not values:
        return size
    total: Size = 0
    for monomial, coefficient in size.terms.items():
        powers = [(values[factor] if factor in values else unknown(factor), power) for factor, power in monomial]
        above = product(each for each, power in powers for _ in range(power))
        below = product(each for each, power in powers for _ in range(-power))
        total = total + quotient(_sum([(_ONE, coefficient)]) * above, below)
    return total


def _precedence(factor: Factor) -> tuple[bool, bool, int, str]:
    within = [factor] if isinstance(factor, Variable) else list(variables(unknown(factor)))
    settled = all(each.origin == "setting" for each in within)
    newest = max((each.serial for each in within), default=0)
    return settled, isinstance(factor, Variable) == settled, -newest, str(factor)


def _mentions(size: Size, wanted: Factor) -> bool:
    return isinstance(size, Polynomial) and any(
        factor == wanted or (isinstance(factor, Applied) and any(_mentions(each, wanted) for each in factor.operands))
        for factor in size.factors
    )


def _terms(size: Size) -> Terms:
    return size.terms if isinstance(size, Polynomial) else {_ONE: size} if size else {}


def _sum(terms: Iterable[tuple[Monomial, Coefficient]]) -> Size:
    total: Terms = {}
    for monomial, value in terms:
        total[monomial] = total[monomial] + value if monomial in total else value
    for monomial, value in [*total.items()]:
        if not value:
            del total[monomial]
        elif _is_too_large(monomial, value):
            return unknown()
        elif type(value) is not int and value.denominator == 1:
            total[monomial] = int(value)
    if len(total) == (_ONE in total) and type(number := total.get(_ONE, 0)) is int:
        return number
    return Polynomial(total) if len(total) <= _MAX_TERMS else unknown()


def _is_too_large(monomial: Monomial, value: Coefficient) -> bool:
    for _, power in monomial:
        if abs(power) > _MAX_POWER:
            return True
    return abs(value.numerator) > _MAX_COEFFICIENT or value.denominator > _MAX_COEFFICIENT


def _times(left: Monomial, right: Monomial) -> Monomial:
    if not left or not right:
        return left or right
    powers = dict(left)
    for factor, power in right:
        powers[factor] = powers.get(factor, 0) + power
    return frozenset(each for each in powers.items() if each[1])


def _written(monomial: Monomial, value: Coefficient) -> str:
    powers = sorted((_enclosed(unknown(factor)), power) for factor, power in monomial)
    above = [str(value.numerator)] * (value.numerator != 1) + [name for name, power in powers for _ in range(power)]
    below = [str(value.denominator)] * (value.denominator != 1) + [
        name for name, power in powers for _ in range(-power)
    ]
    return " // ".join([" * ".join(above) or "1", *below])


def _enclosed(size: Size) -> str:
    text = str(size)
    return (
        f"({text})" if " " in text and not (text[0].isalpha() and text.endswith(")") and text.count("(") == 1) else text
    )

"""Guards: conditions over yes-or-no atoms, as binary decision diagrams.

A guard is an int, `-guard` is its negation, and equivalent guards are equal.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from enum import Enum, auto

Guard = int
ALWAYS: Guard = 1
NEVER: Guard = -1

_UNLIMITED = 2**30 - 1  # Python compares integers up to this one fastest


class Atom(Enum):
    HARDWARE = auto()  # the code is meant for machines of both kinds
    USUAL = auto()  # true unless someone overrides a default, or an exception is raised
    OPAQUE = auto()  # not understood, so it may be correlated with any other opaque atom


class TooComplex(Exception):
    """The conditions of one entry point outgrew their allowance."""


class Logic:
    def __init__(self) -> None:
        self._kinds: list[Atom] = []
        # A guard and its negation each have (atom, guard if true, guard if false), with newer atoms nearer the root.
        self._nodes: dict[Guard, tuple[int, Guard, Guard]] = {ALWAYS: (-1, 0, 0), NEVER: (-1, 0, 0)}
        self.heights = [0, 0]  # by `abs(guard)`: the most atoms that it can take to decide it
        self.operations = 0
        self._unique: dict[tuple[int, Guard, Guard], Guard] = {}
        self._conjunctions: dict[tuple[Guard, Guard], Guard] = {}
        self._overlaps: dict[tuple[Guard, Guard], bool] = {}
        self._allowance = _UNLIMITED
        self._exclusions: set[Guard] = set()
        self._exclusions_by_atom: dict[int, set[Guard]] = {}

    def allow(self, operations: int | None) -> None:
        """Starts a new allowance, past which `both` raises TooComplex."""
        self._conjunctions.clear()
        self._overlaps.clear()
        self._allowance = _UNLIMITED if operations is None else self.operations + operations

    def atom(self, kind: Atom = Atom.OPAQUE) -> Guard:
        self._kinds.append(kind)
        return self._node(len(self._kinds) - 1, ALWAYS, NEVER)

    @property
    def atom_count(self) -> int:
        return len(self._kinds)

    def is_new(self, guard: Guard, earlier_atoms: int) -> bool:
        """Whether the guard is undecided, and made only of atoms that came after the first `earlier_atoms`."""
        return min(self._atoms(guard), default=-1) >= earlier_atoms

    def both(self, a: Guard, b: Guard) -> Guard:
        if a == ALWAYS or a == b:  # noqa: SIM109 (the hot path)
            return b
        if b == ALWAYS:
            return a
        if a == NEVER or b == NEVER or a == -b:
            return NEVER
        key = (a, b) if a < b else (b, a)
        if result := self._conjunctions.get(key):
            return result
        self.operations += 1
        if self.operations > self._allowance:
            raise TooComplex
        atom, a_true, a_false = self._nodes[a]
        other, b_true, b_false = self._nodes[b]
        # Most guards are chains, in which one branch of each node is a leaf.
        if atom == other:
            yes = NEVER if a_true == NEVER or b_true == NEVER else self.both(a_true, b_true)
            no = NEVER if a_false == NEVER or b_false == NEVER else self.both(a_false, b_false)
        else:
            if atom < other:
                atom, a_true, a_false, b = other, b_true, b_false, a
            yes = NEVER if a_true == NEVER else b if a_true == ALWAYS else self.both(a_true, b)
            no = NEVER if a_false == NEVER else b if a_false == ALWAYS else self.both(a_false, b)
        result = self._conjunctions[key] = yes if yes == no else self._node(atom, yes, no)
        return result

    def overlap(self, a: Guard, b: Guard) -> bool:
        """Whether the two can hold together. It stops at the first way, and builds nothing."""
        if a == NEVER or b == NEVER or a == -b:
            return False
        if a == ALWAYS or b == ALWAYS or a == b:  # noqa: SIM109
            return True
        result = self._overlaps.get(key := (a, b))
        if result is None:
            self.operations += 1
            if self.operations > self._allowance:
                raise TooComplex
            atom, a_true, a_false = self._nodes[a]
            other, b_true, b_false = self._nodes[b]
            if atom < other:
                a_true = a_false = a
            elif other < atom:
                b_true = b_false = b
            result = self._overlaps[key] = (a_true != NEVER and b_true != NEVER and self.overlap(a_true, b_true)) or (
                a_false != NEVER and b_false != NEVER and self.overlap(a_false, b_false)
            )
        return result

    def either(self, a: Guard, b: Guard) -> Guard:
        return b if a == NEVER else a if b == NEVER else -self.both(-a, -b)

    def all_of(self, *guards: Guard) -> Guard:
        result = ALWAYS
        for guard in guards:
            result = self.both(result, guard)
        return result

    def any_of(self, *guards: Guard) -> Guard:
        return -self.all_of(*(-guard for guard in guards))

    def implies(self, a: Guard, b: Guard) -> bool:
        return not self.overlap(a, -b)

    def without(self, guard: Guard, *kinds: Atom) -> Guard:
        """Where `guard` holds for some value of the atoms of these kinds."""
        return self._eliminate(guard, lambda atom, yes, no: self.either(yes, no) if self._kinds[atom] in kinds else 0)

    def before(self, guard: Guard, first_atom: int) -> Guard:
        """Where `guard` holds for some value of the atoms from this one on."""
        return self._eliminate(guard, lambda atom, yes, no: self.either(yes, no) if atom >= first_atom else 0)

    def avoiding(self, excluded: Iterable[Guard], relevant: Iterable[Guard]) -> Guard:
        """What it says about the atoms of the `relevant` guards that none of the `excluded` guards holds."""
        atoms = {atom for guard in relevant for atom in self._atoms(guard)}
        # Each `assert` excludes a path, and nearly all of them say nothing about these atoms.
        excluded = set(excluded)
        for guard in excluded - self._exclusions:
            self._exclusions.add(guard)
            for atom in self._atoms(guard):
                self._exclusions_by_atom.setdefault(atom, set()).add(guard)
        related = excluded & {ALWAYS}.union(*(self._exclusions_by_atom.get(atom, ()) for atom in atoms))
        return self.all_of(
            *(
                self._eliminate(-guard, lambda atom, yes, no: 0 if atom in atoms else self.either(yes, no))
                for guard in sorted(related)
            )
        )

    def forces(self, premise: Guard, fact: Guard, *free: Atom) -> bool:
        """Whether, for some value of the `free` kinds of atom, `premise` can hold and then always brings `fact`."""
        bound = [kind for kind in Atom if kind not in free]
        return not self.implies(self.without(premise, *bound), self.without(self.both(premise, -fact), *bound))

    def usual(self, guard: Guard) -> Guard:
        """The `USUAL` atoms in `guard` that it allows to be true together, oldest first."""
        chosen = ALWAYS
        for atom in sorted(self._atoms(guard)):
            if self._kinds[atom] is Atom.USUAL:
                candidate = self.both(chosen, self._node(atom, ALWAYS, NEVER))
                if self.both(candidate, guard) != NEVER:
                    chosen = candidate
        return chosen

    def by_default(self, guard: Guard) -> Guard:
        """What is left of `guard` when no default is overridden."""
        return self._eliminate(guard, lambda atom, yes, _: yes if self._kinds[atom] is Atom.USUAL else 0)

    def _eliminate(self, guard: Guard, merge: Callable[[int, Guard, Guard], Guard]) -> Guard:
        """Rebuilds `guard` bottom up. `merge` returns what replaces a node, or 0 to keep its atom."""
        return self._rebuilt(guard, merge, {ALWAYS: ALWAYS, NEVER: NEVER})

    def _rebuilt(self, node: Guard, merge: Callable[[int, Guard, Guard], Guard], done: dict[Guard, Guard]) -> Guard:
        if node not in done:
            atom, yes, no = self._nodes[node]
            yes, no = self._rebuilt(yes, merge, done), self._rebuilt(no, merge, done)
            done[node] = merge(atom, yes, no) or self._node(atom, yes, no)
        return done[node]

    def _atoms(self, guard: Guard) -> set[int]:
        seen, pending = {ALWAYS}, [abs(guard)]
        while pending:
            node = pending.pop()
            if node not in seen:
                seen.add(node)
                pending += map(abs, self._nodes[node][1:])
        return {self._nodes[node][0] for node in seen - {ALWAYS}}

    def _node(self, atom: int, yes: Guard, no: Guard) -> Guard:
        if yes == no:
            return yes
        key = (atom, yes, no) if yes > 0 else (atom, -yes, -no)
        node = self._unique.get(key)
        if node is None:
            heights = self.heights
            node = self._unique[key] = len(heights)
            _, high, low = self._nodes[node] = key
            self._nodes[-node] = atom, -high, -low
            first, second = heights[high], heights[low if low > 0 else -low]
            heights.append(1 + (first if first > second else second))
        return node if yes > 0 else -node

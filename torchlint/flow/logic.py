"""Guards: conditions over yes-or-no atoms, as binary decision diagrams.

A guard is an int, `-guard` is its negation, and equivalent guards are equal.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from enum import Enum, auto

Guard = int
ALWAYS: Guard = 1
NEVER: Guard = -1


class Atom(Enum):
    HARDWARE = auto()  # the code is meant for machines of both kinds
    USUAL = auto()  # true unless someone overrides a default, or an exception is raised
    OPAQUE = auto()  # not understood, so it may be correlated with any other opaque atom


class TooComplex(Exception):
    """The conditions of one entry point outgrew their allowance."""


class Logic:
    def __init__(self) -> None:
        self._kinds: list[Atom] = []
        # Each node is (atom, guard if true, guard if false), with newer atoms nearer the root.
        self._nodes: list[tuple[int, Guard, Guard]] = [(-1, 0, 0), (-1, 0, 0)]
        self.heights = [0, 0]  # by `abs(guard)`: the most atoms that it can take to decide it
        self.operations = 0
        self._unique: dict[tuple[int, Guard, Guard], Guard] = {}
        self._conjunctions: dict[tuple[Guard, Guard], Guard] = {}
        self._overlaps: dict[tuple[Guard, Guard], bool] = {}
        self._allowance: int | None = None
        self._exclusions: set[Guard] = set()
        self._exclusions_by_atom: dict[int, set[Guard]] = {}

    def allow(self, operations: int | None) -> None:
        """Starts a new allowance, past which `both` raises TooComplex."""
        self._conjunctions.clear()
        self._overlaps.clear()
        self._allowance = None if operations is None else self.operations + operations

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
        result = self._conjunctions.get(key)
        if result is None:
            self.operations += 1
            if self._allowance is not None and self.operations > self._allowance:
                raise TooComplex
            atom, a_true, a_false = self._nodes[a if a > 0 else -a]
            other, b_true, b_false = self._nodes[b if b > 0 else -b]
            if atom < other:
                atom, a_true, a_false = other, a, a
            elif a < 0:
                a_true, a_false = -a_true, -a_false
            if other < atom:
                b_true = b_false = b
            elif b < 0:
                b_true, b_false = -b_true, -b_false
            # Most guards are chains, in which one branch of each node is a leaf.
            yes = NEVER if a_true == NEVER or b_true == NEVER else self.both(a_true, b_true)
            no = NEVER if a_false == NEVER or b_false == NEVER else self.both(a_false, b_false)
            result = self._conjunctions[key] = yes if yes == no else self._node(atom, yes, no)
        return result

    def overlap(self, a: Guard, b: Guard) -> bool:
        """Whether the two can hold together. It stops at the first way, and builds nothing."""
        if a == NEVER or b == NEVER or a == -b:
            return False
        if a == ALWAYS or b == ALWAYS or a == b:  # noqa: SIM109
            return True
        result = self._overlaps.get((a, b))
        if result is None:
            self.operations += 1
            if self._allowance is not None and self.operations > self._allowance:
                raise TooComplex
            atom, a_true, a_false = self._nodes[a if a > 0 else -a]
            other, b_true, b_false = self._nodes[b if b > 0 else -b]
            a_true, a_false = (a, a) if atom < other else (a_true, a_false) if a > 0 else (-a_true, -a_false)
            b_true, b_false = (b, b) if other < atom else (b_true, b_false) if b > 0 else (-b_true, -b_false)
            result = self._overlaps[a, b] = self.overlap(a_true, b_true) or self.overlap(a_false, b_false)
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
        done = {ALWAYS: ALWAYS, NEVER: NEVER}

        def rebuild(node: Guard) -> Guard:
            if node not in done:
                atom = self._nodes[abs(node)][0]
                yes, no = (rebuild(branch) for branch in self._branches(node, atom))
                done[node] = merge(atom, yes, no) or self._node(atom, yes, no)
            return done[node]

        return rebuild(guard)

    def _atoms(self, guard: Guard) -> set[int]:
        seen, pending = {ALWAYS}, [abs(guard)]
        while pending:
            node = pending.pop()
            if node not in seen:
                seen.add(node)
                pending += map(abs, self._nodes[node][1:])
        return {self._nodes[node][0] for node in seen - {ALWAYS}}

    def _branches(self, guard: Guard, atom: int) -> tuple[Guard, Guard]:
        own, yes, no = self._nodes[abs(guard)]
        if own != atom:
            return guard, guard
        return (yes, no) if guard > 0 else (-yes, -no)

    def _node(self, atom: int, yes: Guard, no: Guard) -> Guard:
        if yes == no:
            return yes
        key = (atom, yes, no) if yes > 0 else (atom, -yes, -no)
        node = self._unique.get(key)
        if node is None:
            heights = self.heights
            node = self._unique[key] = len(heights)
            self._nodes.append(key)
            first, second = heights[key[1]], heights[no if no > 0 else -no]
            heights.append(1 + (first if first > second else second))
        return node if yes > 0 else -node

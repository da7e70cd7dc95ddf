import itertools
import random

from torchlint.flow.logic import ALWAYS, NEVER, Atom, Logic


def test_guards_agree_with_truth_tables():
    logic, rng = Logic(), random.Random(0)
    rows = list(itertools.product([False, True], repeat=4))
    tables = {logic.atom(): frozenset(row for row in rows if row[i]) for i in range(4)}
    tables |= {ALWAYS: frozenset(rows), NEVER: frozenset()}
    for _ in range(3000):
        a, b = rng.choices(list(tables), k=2)
        guard, table = rng.choice(
            [(logic.both(a, b), tables[a] & tables[b]), (logic.either(a, -b), tables[a] | (tables[ALWAYS] - tables[b]))]
        )
        assert tables.setdefault(guard, table) == table
        assert logic.overlap(a, b) == bool(tables[a] & tables[b])
    assert len(set(tables.values())) == len(tables) > 100


def test_forcing_is_free_to_choose_only_some_atoms():
    logic = Logic()
    gpu, unknown = logic.atom(Atom.HARDWARE), logic.atom()
    assert logic.forces(ALWAYS, gpu, Atom.HARDWARE)
    assert not logic.forces(ALWAYS, logic.both(gpu, unknown), Atom.HARDWARE)
    assert logic.forces(unknown, logic.both(gpu, unknown), Atom.HARDWARE)

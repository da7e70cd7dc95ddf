"""Whether a program can tell on which device a checkpoint's tensors were loaded."""

from __future__ import annotations

from torchlint.detectors.checkpoints.loads import CheckpointRead
from torchlint.fixes.safety.program import Program, is_called
from torchlint.fixes.safety.restoring import copies_its_argument
from torchlint.fixes.safety.uses import all_uses
from torchlint.flow.events import Site
from torchlint.project.variables import is_stored_to
from torchlint.source import tree
from torchlint.source.parsing import Source
from torchlint.source.uses import nodes_of

_MAX_DEPTH = 6
_GIVE_NO_TENSOR = ("builtins.len", "builtins.int", "builtins.float", "builtins.bool", "builtins.range")
_TAKE_HOST_DATA = (
    *("torch.set_rng_state", "torch.cuda.set_rng_state", "torch.cuda.set_rng_state_all"),
    *("random.setstate", "numpy.random.set_state"),
)
_TYPES_OF_ANY_DEVICE = ("builtins.", "collections.", "torch.Tensor", "torch.nn.")
_METHODS_THAT_GIVE_NO_TENSOR = ("keys", "item", "tolist", "numpy", "size", "dim", "numel")
_METHODS_THAT_KEEP_THE_DEVICE = ("state_dict", "copy", "detach", "float", "half", "cpu")

_Keys = tuple[object, ...]


def device_is_irrelevant(program: Program, load: Site) -> bool:
    """True only if each use of what is loaded copies its tensors, reads numbers from it, or doesn't touch it."""
    uses = _Uses(program, load)
    return uses.are_harmless(load, ()) and all(map(uses.is_a_number, uses.unknown))


class _Uses:
    def __init__(self, program: Program, load: Site) -> None:
        self.program = program
        self.load = load
        self.counts: set[_Keys] = set()  # the entries that bound a `range`
        self.unknown: set[_Keys] = set()  # those whose uses are harmless only for a number
        self._open: list[Site] = []

    def are_harmless(self, site: Site, keys: _Keys) -> bool:
        if site in self._open:  # as in `state = state["model"]`, whose uses are being looked at
            return True
        self._open.append(site)
        is_harmless = len(self._open) <= _MAX_DEPTH and all_uses(
            self.program, [site], lambda use: self._allow(use, keys)
        )
        self._open.pop()
        return is_harmless

    def _entry_is_harmless(self, site: Site, keys: _Keys, key: tree.Node) -> bool:
        if not isinstance(key, tree.Constant):
            return self.are_harmless(site, (*keys, site))
        if not self.are_harmless(site, (*keys, key.value)):
            self.unknown.add((*keys, key.value))
        return True

    def _allow(self, use: Site, keys: _Keys) -> bool:
        parent = use.parent
        match parent.node:
            case tree.Subscript(value, key) if value is use.node:
                return is_stored_to(*parent) or self._entry_is_harmless(parent, keys, key)
            case tree.Binary(_, "+" | "-", tree.Constant(int())):
                return self.are_harmless(parent, keys)
            case tree.Compare([_, container], ["in" | "not in"]):
                return container is use.node
            case tree.Opaque():  # only a number takes a format such as `.4f`
                return parent.text.endswith(("f}", "d}", "e}", "%}")) and isinstance(parent.parent.node, tree.FString)
            case tree.Attribute(_, "shape" | "dtype" | "ndim"):
                return True
            case tree.Attribute(_, method) if is_called(parent):
                return self._allow_method(method, parent.parent, keys)
            case tree.Argument(star="") if isinstance(parent.parent.node, tree.Call):
                return self._allow_argument(parent.parent, keys)
        return False

    def _allow_method(self, method: str, call: Site, keys: _Keys) -> bool:
        assert isinstance(call.node, tree.Call)
        if method in ("get", "pop") and call.node.arguments:
            return self._entry_is_harmless(call, keys, call.node.arguments[0].value)
        if method == "items":
            return self._is_only_renamed(call.parent, keys)
        if method in _METHODS_THAT_KEEP_THE_DEVICE:
            return self.are_harmless(call, keys)
        return method in _METHODS_THAT_GIVE_NO_TENSOR

    def _is_only_renamed(self, clause: Site, keys: _Keys) -> bool:
        """As in `{k.removeprefix("module."): v for k, v in state.items()}`."""
        match clause.node, clause.parent.node:
            case (
                tree.Clause(tree.Display(_, [tree.Name(), tree.Name(name)]) as target),
                tree.Comprehension("dict", [_, tree.Name() as value], [_]) as result,
            ) if value.id == name:
                reads = (each for each in result.walk() if isinstance(each, tree.Name) and each.id == name)
                others = [clause.at(each) for each in reads if each is not value and each not in target.items]
                is_unread = all(self._allow(each, (*keys, clause)) for each in others)
                return is_unread and self.are_harmless(clause.parent, (*keys, clause))
        return False

    def _allow_argument(self, call: Site, keys: _Keys) -> bool:
        assert isinstance(call.node, tree.Call)
        if isinstance(call.node.func, tree.Attribute) and call.node.func.name == "load_state_dict":
            return copies_its_argument(self.program, call)
        function = self.program.callee(call)
        if function == "builtins.range":
            self.counts.add(keys)
        if function == "builtins.isinstance":
            kind = call.node.arguments[-1].value
            kinds = kind.items if isinstance(kind, tree.Display) else [kind]
            return all(
                (self.program.library_name(call.at(each)) or "").startswith(_TYPES_OF_ANY_DEVICE) for each in kinds
            )
        return function in _GIVE_NO_TENSOR or function in _TAKE_HOST_DATA

    def is_a_number(self, keys: _Keys) -> bool:
        """It bounds a `range`, or every save to the same path puts a number there, and no other save may put more."""
        # A tensor can bound a range too, and a file can be renamed.
        if keys[-1] in self.program.observations(self.load.source).keys_of_tensors:
            return False
        if keys in self.counts:
            return True
        reads = self.program.analysis.events_at(self.load.node, CheckpointRead)
        saves = [each.saves(self.program.analysis) for each in reads]
        sites = {save.scene.site for each in saves for save in each}
        program = self.program
        if not reads or not all(saves) or not all(_saves_a_number(program, each, keys) for each in sites):
            return False
        return program.once(_no_save_has_a_tensor, program, self.load.source, keys[0])


def _no_save_has_a_tensor(program: Program, source: Source, key: object) -> bool:
    """Any save may be to this file: through an open file, by a path that is computed, or with a later copy."""
    sources = program.around(source, "save")
    calls = (Site(other, each) for other in sources or () for each in nodes_of(other, tree.Call))
    saves = (each for each in calls if program.callee(each) == "torch.save")
    return sources is not None and all(_lacks(each, key) or _saves_a_number(program, each, (key,)) for each in saves)


def _lacks(save: Site, key: object) -> bool:
    match save.node:
        case tree.Call(_, [tree.Argument(tree.DictDisplay(names, _)), *_]):
            return all(isinstance(each, tree.Constant) and each.value != key for each in names)
        case tree.Call(_, [tree.Argument(tree.Call(tree.Attribute(_, "state_dict"))), *_]):
            return True  # its keys name weights, and the one in question has been seen to name a number
    return False


def _saves_a_number(program: Program, save: Site, keys: _Keys) -> bool:
    match save.node, keys:
        case tree.Call(_, [tree.Argument(tree.DictDisplay(names, values)), *_]), (key,) if all(names):
            saved = [value for name, value in zip(names, values, strict=True) if getattr(name, "value", name) == key]
            return bool(saved) and _is_written_as_a_number(program, save.at(saved[-1]))
    return False


def _is_written_as_a_number(program: Program, site: Site) -> bool:
    match site.node:
        case tree.Binary(left, _, right):
            return all(_is_written_as_a_number(program, site.at(each)) for each in (left, right))
        case tree.Call(tree.Attribute(_, "item"), []) | tree.Constant():
            return True
        case tree.Call():
            return program.callee(site) in _GIVE_NO_TENSOR
        case tree.Name(name):
            bindings = program.variables(site.source).bindings(site.node, name)
            return bool(bindings) and all(_binds_a_number(program, site.at(each)) for each in bindings)
    return False


def _binds_a_number(program: Program, binding: Site) -> bool:
    match binding.node:
        case tree.For(tree.Name(), tree.Call() as iterable):
            return program.callee(binding.at(iterable)) == "builtins.range"
        case tree.Assign([tree.Name()], _, tree.Constant()) | tree.AugAssign(_, _, tree.Constant()):
            return True
    return False

"""Whether a model's move does the same above some statements as below them, and they the same after it."""

from __future__ import annotations

import re
import sys

from torchlint.detectors.big_models.moves import ModelConverted
from torchlint.fixes.safety.observations import Seen
from torchlint.fixes.safety.process import may_be_overridden, may_call
from torchlint.fixes.safety.program import Program, enclosing_function
from torchlint.fixes.safety.restoring import copies_its_argument, writes_to_shared_memory
from torchlint.flow.events import Site
from torchlint.flow.values.base import Const, Value
from torchlint.flow.values.classes import Instance
from torchlint.flow.values.containers import Container
from torchlint.flow.values.dicts import Dict
from torchlint.flow.values.external import External
from torchlint.flow.values.functions import Function
from torchlint.library.nn.layers import Layer
from torchlint.library.nn.modules import Module
from torchlint.library.tensor.devices import Device
from torchlint.library.tensor.tensors import Tensor
from torchlint.library.training.optimizers import Optimizer
from torchlint.library.training.scalers import Scaler
from torchlint.library.training.schedulers import Scheduler
from torchlint.source import tree
from torchlint.source.uses import nodes_of

# These only keep what they are given. A move keeps each Parameter object, so it doesn't matter when they get one.
_CONSTRUCTORS = re.compile(
    r"torch\.(optim\.([A-Z]\w+|lr_scheduler\.[A-Z]\w+)|nn\.[A-Z]\w+Loss|nn\.L1Loss|((cuda\.)?amp\.)?GradScaler"
    r"|utils\.data\.(DataLoader|TensorDataset|Subset|\w+Sampler))|transformers\.(get_\w+|AdamW|Adafactor)"
)
# These run the code that they are given as soon as they are made.
_CALL_A_SCHEDULE = re.compile(r"torch\.optim\.lr_scheduler\.(LambdaLR|MultiplicativeLR|CyclicLR)")
_ASK_FOR_A_LENGTH = re.compile(r"torch\.utils\.data\.(DataLoader|\w+Sampler)")
_COLLECT = re.compile(r"builtins\.(list|tuple|dict|enumerate|zip)|itertools\.chain")
_COMPUTE = re.compile(
    r"builtins\.(print|int|float|str|min|max|sum|any|all|range)|math\.\w+|os\.(path\.\w+|getenv|environ\.get)"
    r"|torch\.(load|device|cuda\.(is_available|device_count|current_device)|backends\.mps\.is_available)"
)
_SAME_ON_ANY_DEVICE = ("requires_grad", "ndim", "shape", "dtype")
_METHODS_OF_A_MODEL = ("parameters", "named_parameters", "train", "eval", "requires_grad_")
_METHODS_OF_A_SHAPE = ("dim", "numel", "size")
_METHODS_OF_DATA = ("startswith", "endswith", "lower", "format", "get")
_DESCRIBE_AN_OBJECT = ("__repr__", "__str__", "__format__", "__bool__")  # run by a `print` or an `if`
_POSITION_OF_SCALE_FN = 7
_MAKE_STATE_AT_ONCE = "torch.optim.Adagrad"
_REPLACE_THE_PARAMETERS = ("torch.__future__.set_overwrite_module_params_on_conversion",)


def commutes(program: Program, move: Site, statement: tree.Stmt, skipped: list[tree.Stmt], is_stranded: bool) -> bool:
    """`statement` holds the move. With `is_stranded`, a run that steps is known to fail for the optimizer's state."""
    check = _Check(program, move, statement)
    is_inert = check.is_self_contained() and all(map(check.statement, skipped)) and check.keeps_the_parameters()
    return is_inert and (is_stranded or not check.makes_state or _never_moves_back(program, move))


def _never_moves_back(program: Program, move: Site) -> bool:
    """A model that returns to where its optimizer's state was made trains as it stands, and wouldn't after the fix."""
    own = {
        place for each in program.analysis.events_at(move.node, ModelConverted) for _, place in each.conversion.targets
    }
    others = (each for each in program.analysis.events_of(ModelConverted) if each.scene.site != move)
    is_one_target = len(own) == 1 and all(place in own for each in others for _, place in each.conversion.targets)
    is_all_seen = not program.observations(move.source).skipped and enclosing_function(move) is None
    return is_one_target and is_all_seen


class _Check:
    def __init__(self, program: Program, move: Site, statement: tree.Stmt) -> None:
        self.program = program
        self.move = move
        self.hoisted = statement
        self.makes_state = False
        # All lengths are checked together, so one may rest on another.
        self._is_in_a_length = isinstance(move.node, tree.FunctionDef) and move.node.name == "__len__"
        self._followed: set[tree.Node] = set()

    def is_self_contained(self) -> bool:
        """Whether the move only moves, and runs none of the project's code to find out what and where."""
        assert isinstance(self.move.node, tree.Call) and self.move.receiver
        parts = [each.value for each in self.move.node.arguments]
        parts += [self.hoisted.test] if isinstance(self.hoisted, tree.If) else []
        return self._is_a_path(self.move.receiver.node) and all(self._is_plain(each, False) for each in parts)

    def keeps_the_parameters(self) -> bool:
        """The move calls `_apply` on each submodule, and a switch makes that replace the Parameter objects."""
        program, source = self.program, self.move.source
        assert isinstance(self.move.node, tree.Call)
        return (
            self._is_a_method_of_torch(self.move.node)
            and not program.once(may_be_overridden, program, source, "_apply")
            and not program.once(may_call, program, source, _REPLACE_THE_PARAMETERS)
        )

    def _is_a_method_of_torch(self, call: tree.Call) -> bool:
        assert isinstance(call.func, tree.Attribute)
        program, method = self.program, call.func.name

        def inherits_it(seen: Seen) -> bool:
            model = seen.value
            if not isinstance(model, Module) or model.stands_for:
                return False
            return not model.cls or method not in model.cls.defined_names()

        is_known = program.always(self.move.at(call.func.value), inherits_it)
        return is_known or not program.once(may_be_overridden, program, self.move.source, method)

    def statement(self, node: tree.Stmt) -> bool:
        match node:
            case tree.Assign(targets, _, tree.Expr() as value):
                return all(self._is_unread(each, value) for each in targets) and self._is_held(value, is_kept=True)
            case tree.ExprStmt(value):
                return self._is_held(value, is_kept=False)
            case tree.If(test, body, orelse):
                return self._is_plain(test, is_kept=False) and all(map(self.statement, (*body, *orelse)))
        return isinstance(node, tree.Pass)

    def _is_unread(self, target: tree.Expr, value: tree.Expr) -> bool:
        """Whether the move can't depend on what is assigned."""
        read = list(self.hoisted.walk())
        if isinstance(target, tree.Name):
            return all(each.id != target.id for each in read if isinstance(each, tree.Name))
        if not isinstance(target, tree.Attribute) or not self._is_a_path(target):
            return False
        if any(each.name == target.name for each in read if isinstance(each, tree.Attribute)):
            return False
        values, owners = ([each.value for each in self._seen(node)] for node in (value, target.value))
        stays_put = bool(values) and all(map(_is_left_alone_by_a_move, values))
        return bool(owners) and all(
            isinstance(each, Instance)
            and each.cls
            and "__setattr__" not in each.cls.defined_names()
            and (stays_put or not isinstance(each, Module))
            for each in owners
        )

    def _has_held_items(self, node: tree.Node, is_kept: bool) -> bool:
        """The items of a tensor are views of its memory, and the project's own objects compute theirs."""
        is_stored = not any(
            isinstance(e.value, Tensor) or _defines(e, "__iter__", "__getitem__") for e in self._seen(node)
        )
        return is_stored and self._is_held(node, is_kept)

    def _has_nothing_left_to_run(self, name: tree.Name) -> bool:
        """A variable may hold a generator or a `filter`, which runs when it is read, as if it were written there."""
        for binding in self.program.variables(self.move.source).bindings(name, name.id):
            if isinstance(binding, tree.Assign) and binding.value and binding not in self._followed:
                self._followed.add(binding)
                if self._is_lazy(binding.value) and not self._is_held(binding.value, is_kept=False):
                    return False
        return True

    def _is_lazy(self, node: tree.Expr) -> bool:
        if not isinstance(node, tree.Call):
            return isinstance(node, tree.Comprehension) and node.kind == "generator"
        callees = self.program.observations(self.move.source).callees.get(node, ())
        is_a_generator = any(each.syntax.is_generator for each in callees)
        return is_a_generator or self.program.callee(self.move.at(node)) in ("builtins.filter", "builtins.map")

    def _is_a_plain_schedule(self, node: tree.Expr) -> bool:
        if isinstance(node, tree.Display):
            return all(map(self._is_a_plain_schedule, node.items))
        if isinstance(node, tree.Lambda | tree.Constant):  # it is checked as any other argument is
            return True
        return self.program.always(
            self.move.at(node),
            lambda each: isinstance(each.value, Function) and _only_computes(self.program, each.value.site),
        )

    def _has_a_plain_length(self, node: tree.Expr) -> bool:
        """An unknown value, or one of a library's wrappers, may pass the question on to any class of the project."""
        seen = self._seen(node)
        is_builtin = bool(seen) and all(isinstance(each.value, Const | Container | Tensor) for each in seen)
        return is_builtin or self.program.once(_lengths_only_compute, self.program)

    def computes(self, node: tree.Stmt) -> bool:
        """A statement of a function that a library calls."""
        match node:
            case tree.Return(value) | tree.ExprStmt(value) | tree.Assign([tree.Name()], _, value):
                return value is None or self._is_plain(value, False)
            case tree.If(test, body, orelse):
                return self._is_plain(test, False) and all(map(self.computes, (*body, *orelse)))
        return isinstance(node, tree.Pass | tree.Raise)

    def _is_held(self, node: tree.Node, is_kept: bool) -> bool:
        """Whether the value is the same object either way. It may be, or hold, the model or its parameters.

        An unknown value may be read from only where the result isn't kept: it could be a part of the model.
        """
        match node:
            case tree.Name():
                return self._has_nothing_left_to_run(node)
            case tree.Starred(value):
                return self._has_held_items(value, is_kept)
            case tree.Display(_, items):
                return all(self._is_held(each, is_kept) for each in items)
            case tree.DictDisplay(keys, values):
                is_a_group = any(isinstance(each, tree.Constant) and each.value == "params" for each in keys)
                return all(self._is_plain(each, is_kept) for each in keys if each) and all(
                    self._is_held(value, is_kept and not (is_a_group and getattr(key, "value", "params") != "params"))
                    for key, value in zip(keys, values, strict=True)
                )
            case tree.IfExp(body, test, orelse):
                return self._is_plain(test, False) and self._is_held(body, is_kept) and self._is_held(orelse, is_kept)
            case tree.Comprehension(_, results, clauses):
                return (
                    all(self._has_held_items(each.iterable, is_kept) for each in clauses)
                    and all(self._is_plain(test, False) for each in clauses for test in each.conditions)
                    and all(self._is_held(each, is_kept) for each in results)
                )
            case tree.Binary(tree.Call() | tree.Display() as left, "+", tree.Call() | tree.Display() as right):
                return self._is_held(left, is_kept) and self._is_held(right, is_kept)
            case tree.Attribute() | tree.Subscript() if self._is_a_member(node):
                return True
            case tree.Call() if self._call_only_holds(node, is_kept):
                return True
        return self._is_plain(node, is_kept)

    def _is_a_member(self, node: tree.Node) -> bool:
        """A submodule, a parameter or an optimizer. A buffer is none: the move puts another tensor in its place."""
        values = [each.value for each in self._seen(node)]
        is_known = all(isinstance(each, Module | Optimizer) or getattr(each, "is_parameter", False) for each in values)
        return bool(values) and is_known and self._is_a_path(node)

    def _call_only_holds(self, node: tree.Call, is_kept: bool) -> bool:
        call, arguments = self.move.at(node), [each.value for each in node.arguments]
        if node in self.program.analysis.project_calls:
            return False
        function = self.program.callee(call)
        if _CONSTRUCTORS.fullmatch(function):
            self.makes_state |= function == _MAKE_STATE_AT_ONCE
            return all(self._is_held(each, False) for each in arguments) and self._runs_only_plain_code(node, function)
        if function == "builtins.len":
            return self._call_is_plain(node, is_kept)
        if _COLLECT.fullmatch(function):
            return all(self._has_held_items(each, is_kept) for each in arguments)
        match node.func, arguments:
            case _, [tree.Lambda(tree.FunctionDef(body=[tree.Return(tree.Expr() as test)])), items]:
                return (
                    function == "builtins.filter"
                    and self._is_plain(test, True)
                    and self._has_held_items(items, is_kept)
                )
            case tree.Attribute(receiver, "load_state_dict"), _:
                self.makes_state |= any(isinstance(each.value, Optimizer) for each in self._seen(receiver))
                is_plain = self._is_a_path(receiver) and all(self._is_plain(each, False) for each in arguments)
                is_private = not writes_to_shared_memory(self.program, self.move.at(receiver))
                return is_plain and is_private and copies_its_argument(self.program, call)
            case tree.Attribute(receiver, method), _ if method in _METHODS_OF_A_MODEL and self._is_a_path(receiver):
                is_a_model = all(each.is_of_a_model for each in self._seen(receiver))
                is_known = (is_a_model or "parameters" in method) and self._is_a_method_of_torch(node)
                return is_known and all(self._is_plain(each, False) for each in arguments)
        return False

    def _runs_only_plain_code(self, node: tree.Call, constructor: str) -> bool:
        if _ASK_FOR_A_LENGTH.fullmatch(constructor):
            return self.program.once(_lengths_only_compute, self.program)
        if not _CALL_A_SCHEDULE.fullmatch(constructor):
            return True
        position = _POSITION_OF_SCALE_FN if constructor.endswith("CyclicLR") else 1
        return not any(each.star for each in node.arguments) and all(
            self._is_a_plain_schedule(each.value)
            for index, each in enumerate(node.arguments)
            if each.keyword in ("lr_lambda", "scale_fn") or (index == position and not each.keyword)
        )

    def _is_plain(self, node: tree.Node, is_kept: bool) -> bool:
        """Whether the value has nothing to do with where any model is."""
        match node:
            case tree.Constant():
                return True
            case tree.Attribute(value, name) if name in _SAME_ON_ANY_DEVICE:
                return self._is_a_path(value)
            case tree.Subscript(tree.Attribute(_, "shape")):
                return self._is_a_path(node)
            case tree.Name() | tree.Attribute() | tree.Subscript():
                return self._is_a_setting(node, is_kept)
            case tree.Call():
                return self._call_is_plain(node, is_kept)
            case tree.Lambda(function):
                return all(self._is_plain(part, False) for each in function.body for part in each.children())
            case tree.Clause(_, iterable, conditions):
                return self._has_held_items(iterable, is_kept) and all(
                    self._is_plain(each, False) for each in conditions
                )
            case tree.Walrus() | tree.Unary("await"):
                return False
            case tree.Opaque() if not isinstance(self.move.source.parents[node], tree.FString):  # `yield`
                return False
        return all(self._is_plain(each, is_kept) for each in node.children())

    def _call_is_plain(self, node: tree.Call, is_kept: bool) -> bool:
        if node in self.program.analysis.project_calls:
            return False
        function, arguments = self.program.callee(self.move.at(node)), [each.value for each in node.arguments]
        if function == "builtins.len":
            is_at_hand = all(self._is_a_path(each) or self._is_held(each, False) for each in arguments)
            return is_at_hand and (self._is_in_a_length or all(map(self._has_a_plain_length, arguments)))
        match node.func:
            case tree.Attribute(receiver, method) if method in _METHODS_OF_A_SHAPE:
                is_known = self._is_a_path(receiver)
            case tree.Attribute(receiver, method) if method in _METHODS_OF_DATA:
                is_known = self._is_plain(receiver, is_kept)
            case _:
                is_known = bool(_COMPUTE.fullmatch(function))
        return is_known and all(self._is_plain(each, is_kept and function != "torch.load") for each in arguments)

    def _is_a_setting(self, node: tree.Expr, is_kept: bool) -> bool:
        """`self.lr` is one even where `self` is a module, since the project's own code put it there."""
        if not self._is_a_path(node) or any(_defines(each, *_DESCRIBE_AN_OBJECT) for each in self._seen(node)):
            return False
        is_data = False
        for link in (chain := [node]):
            seen = self._seen(link)
            if link is not node and seen and all(isinstance(e.value, Instance) and e.value.cls for e in seen):
                break
            if any(each.is_of_a_model for each in seen):
                return False
            is_data |= bool(seen) and all(map(_is_data, seen))
            chain += [link.value] if isinstance(link, tree.Attribute | tree.Subscript) else []
        return is_data or not is_kept

    def _is_a_path(self, node: tree.Node) -> bool:
        """A chain of attributes and subscripts that runs none of the project's code."""
        match node:
            case tree.Attribute(value, name):
                return not self.program.may_be_a_property(name) and self._is_a_path(value)
            case tree.Subscript(value, index):
                is_computed = node in self.program.analysis.project_calls
                return not is_computed and self._is_a_path(value) and self._is_plain(index, False)
        return isinstance(node, tree.Name)

    def _seen(self, node: tree.Node) -> list[Seen]:
        return self.program.ever(self.move.at(node))


def _only_computes(program: Program, function: Site) -> bool:
    """Whether a function gives the same wherever any model is, and changes nothing."""
    node = function.node
    assert isinstance(node, tree.FunctionDef)
    return not node.decorators and all(map(_Check(program, function, node).computes, node.body))


def _lengths_only_compute(program: Program) -> bool:
    functions = [
        Site(source, each)
        for source in program.opened
        for each in nodes_of(source, tree.FunctionDef)
        if each.name == "__len__"
    ]
    return all(_only_computes(program, each) for each in functions)


def _defines(seen: Seen, *methods: str) -> bool:
    return any(each.defined_names().intersection(methods) for each in seen.ancestry)


def _is_left_alone_by_a_move(value: Value) -> bool:
    return isinstance(value, Const | Optimizer | Scheduler | Scaler) or (
        isinstance(value, Layer) and value.is_a_plain_loss
    )


def _is_data(seen: Seen) -> bool:
    is_from_outside = seen.maker == "torch.load" or seen.maker.partition(".")[0] in sys.stdlib_module_names
    return is_from_outside or isinstance(seen.value, Const | Device | Dict | External)

"""Whether a `load_state_dict` copies what it is given, so that the device of those tensors is of no account."""

from __future__ import annotations

import re
import sys

from torchlint.fixes.safety.observations import Composition, Observations, Seen
from torchlint.fixes.safety.process import imports_only_plain_modules
from torchlint.fixes.safety.program import Program
from torchlint.fixes.safety.uses import all_uses
from torchlint.flow.events import Site
from torchlint.flow.values.base import is_none
from torchlint.flow.values.classes import Instance
from torchlint.library.nn.modules import Module
from torchlint.library.packages.pretrained import is_model_class
from torchlint.library.training.optimizers import Optimizer
from torchlint.library.training.scalers import Scaler
from torchlint.library.training.schedulers import Scheduler
from torchlint.project.variables import is_stored_to
from torchlint.source import tree
from torchlint.source.parsing import Source
from torchlint.source.uses import attributes_named, is_discarded, names_in, nodes_of

# The ways in which a submodule gets to see a state dict.
_METHODS = ("_load_from_state_dict", "set_extra_state")
_HOOKS = ("register_load_state_dict_pre_hook", "_register_load_state_dict_pre_hook")
_HOOKS_OF_AN_OPTIMIZER = ("register_load_state_dict_pre_hook", "register_load_state_dict_post_hook")
_COPYING_BASE = re.compile(r"torch\.nn\.[A-Z]\w+|(lightning|pytorch_lightning)(\.\w+)*\.LightningModule")
_COPYING_MAKER = re.compile(
    r"torch\.(?!ao\.|quantization\.|hub\.|jit\.|load|nn\.quantized)|(torchvision|transformers|numpy)\."
)
_GIVE_NO_VIEW = ("clone", "item", "tolist", "keys", "shape", "size", "numel", "dtype")
_KEEP_NO_ARGUMENT = re.compile(r"torch\.(save|nn\.init\.\w+)|copy\.deepcopy|builtins\.(print|len)")
_HYPERPARAMETERS = frozenset(
    "params lr initial_lr max_lr min_lr weight_decay momentum betas eps dampening nesterov amsgrad alpha".split()
)


def copies_its_argument(program: Program, call: Site) -> bool:
    assert isinstance(call.node, tree.Call)
    receiver, arguments = call.receiver, call.node.arguments
    is_plain = all(each.keyword in ("state_dict", "strict") for each in arguments if each.keyword)
    if receiver is None or not is_plain or len(arguments) > 2 or any(each.star for each in arguments):
        return False
    if program.variables(call.source).is_unbound(receiver.node):  # then no run gets past this call
        return True
    return program.always(receiver, lambda each: _copies(program, call, each))


def writes_to_shared_memory(program: Program, receiver: Site) -> bool:
    """Whether the program has kept a view of the weights, which shows what is restored only until the model moves."""
    views = (view for each in program.ever(receiver) if each.composition for view in each.composition.views)
    return any(program.once(_may_be_kept, program, each) for each in views)


def _may_be_kept(program: Program, view: Site) -> bool:
    parent = view.parent
    if is_stored_to(*view) or is_discarded(*view):
        return False
    match parent.node:
        case tree.Attribute(_, name):
            return name not in _GIVE_NO_VIEW and _may_be_kept(program, parent)
        case tree.Call() | tree.Subscript() | tree.Display() | tree.DictDisplay():
            return _may_be_kept(program, parent)
        case tree.Argument() if isinstance(call := parent.parent.node, tree.Call):
            if isinstance(call.func, tree.Attribute) and call.func.name in ("load_state_dict", "copy_"):
                return any(each.keyword == "assign" for each in call.arguments)
            return not _KEEP_NO_ARGUMENT.fullmatch(program.callee(parent.parent))
    return not isinstance(parent.node, tree.Binary | tree.Compare | tree.AugAssign)


def _copies(program: Program, call: Site, receiver: Seen) -> bool:
    value = receiver.value
    if receiver.composition:
        return _module_copies(program, receiver.composition, receiver.run)
    if isinstance(value, Optimizer):
        return (
            _has_plain_options(program, value.site)
            and _has_plain_groups(receiver.run)
            and not (value.cls and value.cls.defined_names() & {"load_state_dict", "__setstate__"})
            and all(program.attributes(call.source, each) == [] for each in _HOOKS_OF_AN_OPTIMIZER)
            and program.once(_reads_only_hyperparameters, program, call.source)
        )
    if isinstance(value, Scheduler):  # it keeps what it is given, which is numbers unless its options are more
        optimizer = value.optimizer
        has_plain_rates = not isinstance(optimizer, Optimizer) or _has_plain_options(program, optimizer.site)
        is_unmodified = receiver.run.assigned[value] <= {"last_epoch"}  # its state is all of its attributes
        return (
            has_plain_rates
            and is_unmodified
            and _has_plain_groups(receiver.run)
            and _has_plain_options(program, value.site)
        )
    return isinstance(value, Scaler) or is_none(value) or receiver.maker.startswith("transformers.get_")


def _module_copies(program: Program, model: Composition, run: Observations) -> bool:
    if not all(_is_plain(each) for each in model.modules) or not all(map(_makes_plain_modules, model.makers)):
        return False
    return model.is_complete or (
        program.once(imports_only_plain_modules, program, (run.source, *run.analysis.imported))
        and not program.once(_has_custom_loading, program)
    )


def _is_plain(module: Module) -> bool:
    if module.stands_for or "load_state_dict" in module.cells:
        return False
    if module.cls is None:
        return True
    is_from_a_known_base = not module.cls.has_unknown_base and all(
        _COPYING_BASE.fullmatch(each) or is_model_class(each) for each in module.cls.external_bases
    )
    return is_from_a_known_base and not module.cls.defined_names() & {"load_state_dict", *_METHODS}


def _makes_plain_modules(maker: str) -> bool:
    return bool(_COPYING_MAKER.match(maker)) or maker.partition(".")[0] in sys.stdlib_module_names


def _has_custom_loading(program: Program) -> bool:
    """A submodule that the analysis lost sight of may be of any class in the project."""
    names = (*_METHODS, *_HOOKS)
    return program.project.may_have(names, lambda source: any(_may_define(program, source, each) for each in names))


def _may_define(program: Program, source: Source, name: str) -> bool:
    """With `def`, by an assignment, or as the text that `setattr` and `type` take."""
    variables = program.variables(source)
    is_named = name in variables.function_names or attributes_named(source, name) or variables.named(name)
    return bool(is_named) or any(each.value == name for each in nodes_of(source, tree.Constant))


def _has_plain_groups(run: Observations) -> bool:
    """A group can be given its own rate when it is made, when it is added, or at any time after."""
    return run.keys_of_tensors & _HYPERPARAMETERS <= {"params"}


def _has_plain_options(program: Program, made: Site) -> bool:
    """No tensor as a rate, no object as a schedule, and no state that has to be on the device."""
    if not isinstance(made.node, tree.Call) or any(
        each.keyword == "capturable" or each.star for each in made.node.arguments
    ):
        return False
    options = made.node.arguments[1:]
    values = [seen for each in options for seen in program.ever(made.at(each.value))]
    is_an_object = any(isinstance(each.value, Instance) and each.value.cls for each in values)
    return not is_an_object and not any(each.is_tensor for each in values)


def _reads_only_hyperparameters(program: Program, source: Source) -> bool:
    """An optimizer moves the state of each parameter. Whatever else is in its state or its groups stays as it loads."""
    groups, states = (program.attributes(source, name) for name in ("param_groups", "state"))
    if states is None or any(_key(each) is not None and _may_be_of_an_optimizer(program, each) for each in states):
        return False
    return all_uses(program, groups, lambda each: _takes_groups_apart(program, each))


def _may_be_of_an_optimizer(program: Program, attribute: Site) -> bool:
    assert isinstance(attribute.node, tree.Attribute)
    owners = program.ever(attribute.at(attribute.node.value))
    return any(isinstance(each.value, Optimizer) for each in owners)


def _takes_groups_apart(program: Program, groups: Site) -> bool:
    parent = groups.parent
    match parent.node:
        case tree.Subscript(value) if value is groups.node:
            return all_uses(program, [parent], _picks_a_hyperparameter)
        case tree.For(tree.Name(name)) | tree.Clause(tree.Name(name)):
            return _is_looped_over(program, parent, name)
        case tree.Argument() if isinstance(call := parent.parent.node, tree.Call):
            loop, function = parent.parent.parent, program.callee(parent.parent)
            position = {"builtins.enumerate": 1, "builtins.zip": call.arguments.index(parent.node)}.get(function)
            match loop.node:
                case tree.For(tree.Display(_, items)) | tree.Clause(tree.Display(_, items)) if position is not None:
                    target = items[position] if position < len(items) else None
                    return isinstance(target, tree.Name) and _is_looped_over(program, loop, target.id)
            return function == "builtins.len"
    return False


def _is_looped_over(program: Program, loop: Site, name: str) -> bool:
    within = loop.parent.node if isinstance(loop.node, tree.Clause) else loop.source.scope(loop.node)
    reads = names_in(loop.source, within, name)
    sites = [loop.at(each) for each in reads if not is_stored_to(loop.source, each)]
    return all_uses(program, sites, _picks_a_hyperparameter)


def _picks_a_hyperparameter(group: Site) -> bool:
    return _key(group) in _HYPERPARAMETERS


def _key(site: Site) -> object:
    match site.parent.node:
        case tree.Subscript(value, tree.Constant(key)) if value is site.node:
            return key
    return None

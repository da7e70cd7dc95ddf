"""Losses, which compare a prediction with a target."""

from __future__ import annotations

from typing import Any

from torchlint.shapes.fitting import Fit, Misfit, Undecided
from torchlint.shapes.operations.arithmetic import broadcast
from torchlint.shapes.shape import Shape, any_shape
from torchlint.shapes.sizes import differ, is_batch


def _reduced(losses: Shape, options: tuple[Any, ...], keywords: dict[str, Any]) -> Shape:
    reduction = keywords.get("reduction", "mean")
    if len(options) > 1 or "reduce" in keywords or not isinstance(reduction, str):
        raise Undecided
    return losses.computed(*losses.sizes) if reduction == "none" else Shape()


def _agree(first: Shape, second: Shape) -> bool:
    return first.rank == second.rank and not any(map(differ, first.sizes, second.sizes))


def classification(fit: Fit, input: Shape, target: Shape, *options: Any, **keywords: Any) -> Shape:
    if input.rank is None or target.rank is None or input.rank < 2:
        return _reduced(any_shape(), options, keywords)
    classes, labels = input.sizes[1], Shape((input.sizes[0], *input.sizes[2:]))
    if _agree(input, target) and target.holds != "integers":  # probabilities
        return _reduced(labels, options, keywords)
    if not _agree(labels, target):
        message = f"{{operation}} takes axis 1 of {input} for the classes, so its target must be {labels}, not {target}"
        raise Misfit("loss", message, _advice(input, target))
    weight = options[0] if options else keywords.get("weight")
    if isinstance(weight, Shape) and weight.rank == 1 and differ(weight.sizes[0], classes):
        message = f"{{operation}} has weights for {weight.sizes[0]} classes, and gets scores for {classes}"
        raise Misfit("loss", message, "give it one weight for each class")
    may_be_ignored = options[1:] or keywords.get("ignore_index", -100) not in range(-100, 0)
    if target.reaches(classes) and not may_be_ignored:
        message = f"{{operation}} gets scores for {classes} classes, and labels up to {target.highest}"
        raise Misfit("index", message, "give the last layer one output for each class", raises="IndexError")
    return _reduced(labels, options, keywords)


def _advice(input: Shape, target: Shape) -> str:
    if len(input.sizes) > 2 and _agree(input.without(-1), target):
        return "move the classes there with `transpose(1, -1)`, or flatten both to rows"
    if target.sizes and is_batch(target.sizes[0]) and differ(input.sizes[0], target.sizes[0]):
        return "the scores have lost the batch's size: look for a reshape with a -1 or a fixed number on the way"
    return "give it one label for each row of scores"


def _is_a_column_for(input: Shape, target: Shape) -> bool:
    return input.rank == 2 and input.sizes[1] == 1 and target.rank == 1 and 1 not in (input.sizes[0], *target.sizes)


def regression(fit: Fit, input: Shape, target: Shape, *options: Any, **keywords: Any) -> Shape:
    both = broadcast(input, target)
    if _is_a_column_for(input, target):
        fit.warning = Misfit("column", "", "", raises=None)
    elif both.rank and _grows(input, both) and _grows(target, both):
        message = f"{{operation}} broadcasts {input} and {target} to {both}"
        fit.warning = Misfit("loss", message, "give the two one shape", raises=None)
    return _reduced(both, (*options, *options), keywords)


def _grows(shape: Shape, both: Shape) -> bool:
    sizes = (1,) * (len(both.sizes) - len(shape.sizes)) + shape.sizes
    return any(old == 1 and new != 1 for old, new in zip(sizes, both.sizes, strict=True))


def binary_classification(fit: Fit, input: Shape, target: Shape, *options: Any, **keywords: Any) -> Shape:
    if _is_a_column_for(input, target):
        raise Misfit("column", "", "", raises="ValueError")
    pairs = zip(reversed(input.sizes), reversed(target.sizes), strict=False)
    if (None not in (input.rank, target.rank) and input.rank != target.rank) or any(differ(*each) for each in pairs):
        message = f"{{operation}} needs a target of the prediction's shape, {input}, and gets {target}"
        raise Misfit(
            "loss", message, "give the two one shape", is_about_rank=input.rank != target.rank, raises="ValueError"
        )
    if isinstance(weight := keywords.get("pos_weight"), Shape):
        broadcast(input, weight)
    return _reduced(input, options, keywords)

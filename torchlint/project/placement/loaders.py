"""Whether a `DataLoader` gives its batches on the CPU, by its dataset and its `collate_fn`."""

from __future__ import annotations

from torchlint.flow.events import Site
from torchlint.library.core.specs import spec_of
from torchlint.library.facts.unseen_code import chooses_devices, moves_in, names_cuda
from torchlint.project.slicing import members
from torchlint.project.slicing.backward import Origin, Slicer
from torchlint.project.slicing.flows import ANY, Flow, argument
from torchlint.source import tree
from torchlint.source.references import Code, dotted_names
from torchlint.source.uses import attributes_named

_PARAMETERS = "torch.utils.data.DataLoader"
_DATASET_LIBRARIES = ("datasets.", "torchaudio.datasets.", "torchvision.datasets.")
_PAD_LISTS = ("transformers.DataCollator", "transformers.default_data_collator")


def is_a_transform(slicer: Slicer, callee: Flow) -> bool:
    """One that is made only of torchvision's own, and so leaves an image where it is."""
    origins = slicer.origins(callee)
    for flow, library in origins:
        spec = spec_of(library) if library else None
        if not spec or spec.model != "transform" or spec.short_name == "Lambda" or flow.part:
            return False
        steps = argument(flow.node, 0, "transforms") if isinstance(flow.node, tree.Call) else None
        if spec.short_name == "Compose" and (
            not steps or _has_its_steps_changed(flow) or not is_a_transform(slicer, flow.at(steps, (ANY,)))
        ):
            return False
    return bool(origins)


def dataset_around(slicer: Slicer, site: Site) -> list[Site]:
    """The dataset class that it stands in, with the project's bases of that. Nothing for one that minds devices."""
    cls = next((site.at(each) for each in site.source.ancestors(site.node) if isinstance(each, tree.ClassDef)), None)
    classes, libraries = members.ancestry(slicer, cls) if cls else ([], [])
    is_a_dataset = any(spec_of(each).is_a_dataset for each in libraries)
    return classes if is_a_dataset and not any(chooses_devices(each.code) for each in classes) else []


def gives_batches_on_the_cpu(slicer: Slicer, loader: Flow) -> bool:
    """Only the CPU's tensors can be pinned, and a worker that was forked can't use CUDA."""
    sources = {each.source for each in loader.route()}
    if any(not store.is_on_self for each in sources for store in each.module.attribute_stores.get("collate_fn", ())):
        return False
    parameters = spec_of(_PARAMETERS).parameters
    given = {name: argument(loader.node, position, name) for position, name in enumerate(parameters)}
    collators = slicer.origins(loader.at(given["collate_fn"], ())) if given["collate_fn"] else []
    if collators and all((each.library or "").startswith(_PAD_LISTS) for each in collators):
        return True
    makers = (given[name] for name in ("dataset", "collate_fn"))
    verdicts = [
        _knows_no_device(slicer, origin) for each in makers if each for origin in slicer.origins(loader.at(each, ()))
    ]
    needs_the_cpu = any(given[name] and getattr(given[name], "value", True) for name in ("pin_memory", "num_workers"))
    return False not in verdicts and (needs_the_cpu or (bool(verdicts) and all(verdicts)))


def _knows_no_device(slicer: Slicer, origin: Origin) -> bool | None:
    """None where its code can't be seen."""
    flow, library = origin
    if library:
        return (library.startswith(_DATASET_LIBRARIES) and _has_plain_transforms(slicer, flow)) or None
    if isinstance(flow.node, tree.FunctionDef):
        code = flow.site.code.with_its_callees()
        return _unless_it_moves(code) if any(map(chooses_devices, code)) else True
    if isinstance(flow.node, tree.Constant):
        return True
    if not (made := members.classes_made(slicer, flow)):
        return None
    code = [cls.code for each in made for cls in members.ancestry(slicer, each).classes]
    if any(map(chooses_devices, code)):
        return _unless_it_moves(code)
    return None if chooses_devices(flow.site.at(flow.source.scope(flow.node)).code) and _holds_data(flow) else True


def _has_plain_transforms(slicer: Slicer, dataset: Flow) -> bool:
    given = (each for each in getattr(dataset.node, "arguments", ()) if (each.keyword or "").endswith("transform"))
    is_replaced = any(not each.is_on_self for each in dataset.source.module.attribute_stores.get("transform", ()))
    return not is_replaced and all(is_a_transform(slicer, dataset.at(each.value, ())) for each in given)


def _has_its_steps_changed(chain: Flow) -> bool:
    """Whether its file reaches into the list of any `Compose`."""
    return any(
        not dotted_names(chain.source, each)
        for each in attributes_named(chain.source, "transforms")
        if not members.class_of_receiver(chain.site.at(each.value))
    )


def _unless_it_moves(code: list[Code]) -> bool | None:
    """Code that only passes `device=` may be following the tensors that it gets."""
    return False if any(moves_in(each) or names_cuda(each) for each in code) else None


def _holds_data(dataset: Flow) -> bool:
    """Whether it may be given tensors that were made before it."""
    given = (each.value for each in getattr(dataset.node, "arguments", ()))
    return any(not isinstance(each, tree.Constant | tree.FString | tree.Attribute) for each in given)

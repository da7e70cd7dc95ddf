"""Which files a `torch.load` or a `torch.save` may mean, as far as the syntax of its path shows."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from torchlint.flow.events import Site
from torchlint.source import tree
from torchlint.source.parsing import Source, per_source
from torchlint.source.references import Code, dotted_names, visible_bindings
from torchlint.source.testing import is_a_test, is_a_test_module

# The fixtures through which pytest gives a test an empty folder.
_EMPTY_FOLDERS = ("tmp_path", "tmpdir", "tmp_path_factory", "tmpdir_factory")
_DOWNLOADS = ("urllib.request", "requests.get", "torch.hub", "huggingface_hub.hf_hub_download", "shutil.copy")


def last_name(path: Site) -> str | None:
    """The file's own name, where the path ends in a constant."""
    match path.node:
        case tree.Constant(str(text)):
            return text.rpartition("/")[2] or None
        case tree.FString([*_, str(text)]) | tree.Binary(_, "+", tree.Constant(str(text))) if "/" in text:
            return text.rpartition("/")[2] or None
        case tree.Binary(_, "/", last):
            return last_name(path.at(last))
        case tree.Call(func, [*_, last]) if path.at(func).code.refers_to(
            "os.path.join", "pathlib.Path", "builtins.str"
        ):
            return last_name(path.at(last.value))
        case tree.Name() as variable:
            match visible_bindings(path.source, variable):
                case [tree.Assign([tree.Name()], _, tree.Expr() as value)] if value.end <= variable.start:
                    return last_name(path.at(value))
    return None


@per_source
def saves_by_name(source: Source) -> dict[str, list[tree.Call]]:
    found: dict[str, list[tree.Call]] = {}
    for use in Code.of(source).references("torch.save"):
        match source.parents[use]:
            case tree.Call(_, [_, path, *_]) as call if name := last_name(Site(source, path.value)):
                found.setdefault(name, []).append(call)
    return found


def is_copied_to(source: Source, name: str) -> bool:
    """Whether a file gets this name by a copy, a rename or a download, and not by `torch.save`."""
    copiers = (*_DOWNLOADS, "os.replace", "os.rename", "os.symlink", "shutil.move", "shutil.copyfile")
    calls = (source.statement(use) for each in copiers for use in Code.of(source).references(each))
    arguments = (each.value for call in calls for each in call.walk() if isinstance(each, tree.Argument))
    return any(last_name(Site(source, each)) == name for each in arguments)


def is_made_on_the_spot(path: Site) -> bool:
    """Whether the file can only have been written by the test or the job that reads it."""
    source, scope = path.source, path.source.scope(path.node)
    if Code(source, scope).refers_to(*_DOWNLOADS):
        return False
    if is_a_test_module(source):
        is_its_own = last_name(path) in saves_by_name(source) or (is_a_test(source, scope) and _was_given_out(path))
        if is_its_own or any(map(_is_an_empty_folder, _origins(path))):
            return True
    return any(
        any(map(kind, _origins(path))) and _saves_into(source, scope, kind)
        for kind in (_is_a_buffer, _is_an_empty_folder)
    )


@per_source
def _saves_into(source: Source, scope: tree.Node, kind: Callable[[Site], bool]) -> bool:
    uses = Code(source, scope).references("torch.save")
    saves = (source.parents[each] for each in uses if source.scope(each) is scope)
    paths = (
        Site(source, each.arguments[1].value) for each in saves if isinstance(each, tree.Call) and each.arguments[1:]
    )
    return any(kind(origin) for path in paths for origin in _origins(path))


def _was_given_out(path: Site) -> bool:
    """Whether the test has earlier handed the file's folder to other code, which is there to fill it."""
    folders = {each.text for each in _origins(path) if isinstance(each.node, tree.Attribute)}
    earlier = (each for each in path.source.scope(path.node).walk() if each.end <= path.node.start)
    calls = (each for each in earlier if isinstance(each, tree.Call) and not dotted_names(path.source, each.func))
    return any(path.at(argument.value).text in folders for call in calls for argument in call.arguments)


def _is_a_buffer(origin: Site) -> bool:
    return isinstance(origin.node, tree.Call) and origin.at(origin.node.func).code.refers_to("io.BytesIO")


def _is_an_empty_folder(origin: Site) -> bool:
    if isinstance(origin.node, tree.Parameter):
        return origin.node.name in _EMPTY_FOLDERS
    return isinstance(origin.node, tree.Call) and origin.at(origin.node.func).code.refers_to("tempfile")


def _origins(path: Site) -> Iterator[Site]:
    """The parts of the expression, and of those that its variables and its object's attributes were given."""
    source, found = path.source, [path.node]
    for expression in found:
        for node in expression.walk():
            yield path.at(node)
            bound = visible_bindings(source, node) if isinstance(node, tree.Name) else ()
            stores = source.module.attribute_stores.get(node.name, ()) if isinstance(node, tree.Attribute) else ()
            given = [*map(_given_by, bound), *(each.value for each in stores)]
            found += [each for each in dict.fromkeys(given) if each and each not in found]


def _given_by(binding: tree.Node) -> tree.Node | None:
    match binding:
        case tree.Assign(_, _, value) | tree.WithItem(value) | tree.For(_, value) | tree.Clause(_, value):
            return value
    return binding if isinstance(binding, tree.Parameter) else None

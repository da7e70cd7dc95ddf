"""Ways to write a program differently that keep its meaning, and its statements in their order."""

import ast
import builtins
import io
import re
import tokenize


def renamed_variables(random, code, others):
    """`others` is the text of the project's other files, whose words keep their spelling."""
    tree = ast.parse(code)
    names = assigned(tree) - imported(tree) - spelled_elsewhere(tree, others)
    return renamed(tree, {name: f"v{i}" for i, name in enumerate(sorted(names))})


def aliased_imports(random, code, others):
    tree = ast.parse(code)
    aliases = [node for node in ast.walk(tree) if isinstance(node, ast.alias)]
    dotted = {_bound(alias) for alias in aliases if "." in alias.name and not alias.asname}
    kept = assigned(tree) | defined(tree) | words_in_strings(tree) | dotted | {"*", "annotations"}
    new = {name: f"m{i}" for i, name in enumerate(sorted(imported(tree) - kept))}
    for alias in aliases:
        alias.asname = new.get(_bound(alias), alias.asname)
    return renamed(tree, new)


def reformatted(random, code, others):
    """With other quotes, tabs, parentheses around values, and a line for each item in brackets."""
    tree = ast.parse(code)
    pieces, depth = [], 0
    for token, text in _tokens(ast.unparse(tree)):
        if token.type == tokenize.OP:
            depth += (token.string in "([{") - (token.string in ")]}")
        if token.type == tokenize.OP and token.string in ("(", "[", "{", ",") and depth:
            text += "\n  "
        elif token.type == tokenize.OP and token.string == ".":
            text = " " + text + (" " if depth else "\\\n ")
        elif token.type == tokenize.NUMBER:
            text = text.replace(token.string, f"({token.string})")
        pieces.append(text)
    return re.sub(r"^(?:    )+", lambda indent: "\t" * (len(indent[0]) // 4), "".join(pieces), flags=re.MULTILINE)


def commented(random, code, others):
    remark = '  # model.to(None); (é \'device_map="auto"\n'
    ends = (tokenize.NEWLINE, tokenize.NL)
    return remark + "".join(remark + "\n" + remark if token.type in ends else text for token, text in _tokens(code))


def _tokens(code):
    """Each token with its text, and the space before it. The tokens inside an f-string are passed off as strings."""
    starts = [0, 0, *(found.end() for found in re.finditer("\n", code + "\n\n"))]
    at = nesting = 0
    for token in tokenize.generate_tokens(io.StringIO(code).readline):
        kind = tokenize.tok_name[token.type]
        nesting += (kind == "FSTRING_START") - (kind == "FSTRING_END")
        end = max(at, starts[token.end[0]] + token.end[1])
        yield token._replace(type=tokenize.STRING) if nesting else token, code[at:end]
        at = end


def renamed(tree, new):
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = new.get(node.id, node.id)
        elif isinstance(node, ast.arg):
            node.arg = new.get(node.arg, node.arg)
        elif isinstance(node, ast.Global | ast.Nonlocal):
            node.names = [new.get(name, name) for name in node.names]
    return ast.unparse(tree)


def _bound(alias):
    return alias.asname or alias.name.partition(".")[0]


def imported(tree):
    return {_bound(node) for node in ast.walk(tree) if isinstance(node, ast.alias)}


def assigned(tree):
    stored = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    return stored | {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)}


def defined(tree):
    return {node.name for node in ast.walk(tree) if hasattr(node, "name") and not isinstance(node, ast.alias)}


def words_in_strings(tree):
    strings = [node.value for node in ast.walk(tree) if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    return set(re.findall(r"\w+", " ".join(strings).replace("--", " ").replace("-", "_")))


def spelled_elsewhere(tree, others):
    """Names that are more than a variable: a class's attribute, or a parameter that is passed by name."""
    bodies = [each for node in ast.walk(tree) if isinstance(node, ast.ClassDef) for each in node.body]
    attributes = {name for each in bodies if not isinstance(each, ast.FunctionDef) for name in assigned(each)}
    parameters = {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)}
    keywords = {node.arg for node in ast.walk(tree) if isinstance(node, ast.keyword)} | words_in_strings(tree)
    if "fire" in {node.module if isinstance(node, ast.ImportFrom) else None for node in ast.walk(tree)} | imported(
        tree
    ):
        keywords |= parameters  # they are the command's options
    special = {name for name in assigned(tree) if name.startswith("__")} | set(vars(builtins))
    return attributes | (parameters & keywords) | defined(tree) | special | set(re.findall(r"\w+", others))

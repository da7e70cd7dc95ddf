"""Seeded damage to programs and notebooks."""

import ast
import copy
import json

from samples import notebook

_MAGICS = ("%time ", "%%time\n", "!pip install a\n", "%run a.py\n", "x = !ls\n", "  ", "md:", "%%bash\n", "?", ">>> ")
_SCRAPS = (*"()[]{}:,.'\"\\#\n\t\r\f\0 *=@é😀", "f'", '"""', " if ", " lambda ", "\n    ", "\\\n", "\ufeff", "\u2028")
_JSON_VALUES = (None, 1, "", "code", [], [None], ["\ud800"], {}, {"cell_type": "code"})


def with_odd_calls(random, code, donor):
    """Python, as a rule, whose calls have the wrong callees, receivers and arguments."""
    tree = ast.parse(code)
    values = [node for node in (*ast.walk(tree), *ast.walk(ast.parse(donor))) if _stands_alone(node)]
    calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call)]
    for call in random.choices(calls, k=5) if calls else ():
        value = copy.deepcopy(random.choice(values))
        match random.randrange(8):
            case 0 | 1 if call.args:
                call.args[random.randrange(len(call.args))] = value
            case 2:
                call.args = []
            case 3:
                call.args.append(ast.Starred(value))
            case 4:
                call.keywords.append(ast.keyword(None, value))
            case 5 if call.keywords:
                random.choice(call.keywords).value = value
            case 6 if isinstance(call.func, ast.Attribute):
                call.func.value = value
            case _:
                call.func = value
    return ast.unparse(tree)


def with_odd_statements(random, code, donor):
    """Statements are dropped, repeated, moved into other blocks, or borrowed."""
    tree = ast.parse(code)
    statements = [node for node in (*ast.walk(tree), *ast.walk(ast.parse(donor))) if isinstance(node, ast.stmt)]
    blocks = [node.body for node in ast.walk(tree) if isinstance(getattr(node, "body", None), list)]
    for block in random.choices(blocks, k=4):
        at = random.randint(0, len(block))
        block[at : at + random.randrange(2)] = [copy.deepcopy(random.choice(statements))]
    return ast.unparse(tree)


def with_typos(random, code, donor):
    for _ in range(random.randint(1, 3)):
        at = random.randint(0, len(code))
        code = code[:at] + random.choice(_SCRAPS) + code[at + random.randrange(3) :]
    return code


def as_odd_notebook(random, code, donor):
    cells = [random.choice(_MAGICS) * (random.random() < 0.2) + ast.unparse(each) for each in ast.parse(code).body]
    cells = [with_typos(random, cell, donor) if random.random() < 0.1 else cell for cell in cells]
    content = json.loads(notebook(*cells, "x"))
    if random.random() < 0.3:
        table = random.choice([content, *content["cells"][-3:]])
        table[random.choice(list(table))] = random.choice(_JSON_VALUES)
    text = json.dumps(content, indent=random.choice([None, 1]))
    return with_typos(random, text, donor) if random.random() < 0.1 else text


def _stands_alone(node):
    is_part = isinstance(node, ast.Slice | ast.FormattedValue | ast.Starred)
    return isinstance(node, ast.expr) and not is_part and isinstance(getattr(node, "ctx", ast.Load()), ast.Load)

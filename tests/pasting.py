"""The ways in which people paste a traceback. Each takes the text as Python printed it."""

import json
import re
import textwrap

FRAME = re.compile(r'  File "(?P<path>.*)", line (?P<row>\d+), in (?P<name>.*)\n    (?P<code>.*)\n(?:    .*\n)*')
HEADER = "Traceback (most recent call last):\n"


def written(error, *frames):
    """Frames are (path, row, function, code), outermost first."""
    lines = (f'  File "{path}", line {row}, in {name}\n    {code}\n' for path, row, name, code in frames)
    return f"{HEADER}{''.join(lines)}{error}\n"


def parts(text):
    frames = list(FRAME.finditer(text))
    kind, _, message = text[frames[-1].end() :].partition(": ")
    return frames, kind, message


def with_prose(text):
    return (
        "Hi! It ran last week, and now I get a RuntimeError in train.py in main(). Any idea?\n```\n"
        "/env/lib/python3.10/site-packages/peft/other.py:102: FutureWarning: this is deprecated\n  warnings.warn(\n"
        f"Epoch 1:  12%|#2   | 3/25 [00:01<00:09]\r{text}wandb: Waiting for W&B process to finish... (failed 1).\n```\n"
        "\nYesterday it was `RuntimeError: CUDA out of memory`, but a smaller batch cured that.\n"
    )


def for_a_debugger(text, only_own_code=False):
    frames, kind, message = parts(text)
    kept = [each[0] for each in reversed(frames) if not (only_own_code and "-packages" in each["path"])]
    return f"Exception has occurred: {kind}\n{message}{''.join(kept)}{kind}: {message}"


def for_ipython(text):
    frames, kind, message = parts(text)
    shown = [
        f"\x1b[0;32mFile {f['path']}:{f['row']}\x1b[0m{(', in ' + f['name'] + '(a)') * (f['name'] != '<module>')}\n"
        f"{int(f['row']) - 1:>7} except ValueError:\n---> {f['row']} {f['code']}\n{int(f['row']) + 1:>7} pass\n\n"
        for f in frames
    ]
    return f"{'-' * 75}\n{kind:<42}Traceback (most recent call last)\n{''.join(shown)}{kind}: {message}"


def for_old_ipython(text):
    frames, kind, message = parts(text)
    shown = [f"{f['path']} in {f['name']}()\n---> {f['row']} {f['code']}\n\n" for f in frames]
    return f"{kind:<42}Traceback (most recent call last)\n{''.join(shown)}{kind}: {message}"


def for_pytest(text):
    frames, kind, message = parts(text)
    shown = [(f"    def {f['name']}():\n>       {f['code']}\n", f"\n{f['path']}:{f['row']}: ") for f in frames]
    outer = "".join(f"{code}{place}\n{'_ ' * 40}\n\n" for code, place in shown[:-1])
    return f"{outer}{shown[-1][0]}{textwrap.indent(f'{kind}: {message}', 'E       ')}{shown[-1][1]}{kind}\n"


def chained(text):
    first = written("KeyError: 'gpu'", ("/usr/lib/python3.10/os.py", 680, "__getitem__", "raise KeyError(key)"))
    last = written(
        "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: ",
        ("/env/lib/python3.10/site-packages/torch/distributed/launcher/api.py", 9, "launch_agent", "raise Child("),
    )
    during = "\nDuring handling of the above exception, another exception occurred:\n\n"
    return f"{first}{during}{text}\nThe above exception was the direct cause of the following exception:\n\n{last}"


def moved(text, folder, separator):
    def path(found):
        ending = re.split(r"(?=site-packages/)", found[1])[1:] or found[1].split("/")[-2:]
        return 'File "' + separator.join([folder, *"/".join(ending).split("/")]) + '"'

    return re.sub(r'File "(/.*?)"', path, text)


def shifted(text, rows):
    return re.sub(r'(?<=", line )\d+', lambda found: str(max(int(found[0]) + rows, 1)), text)


def typeset(text):
    return re.sub(r'"(.*?)"', "\u201c\\1\u201d", text.replace("'", "\u2019").replace(" - ", " \u2013 "))


def logged(text):
    return textwrap.indent(text, "2024-05-01 12:00:03,117 | ERROR | stderr | ", lambda _: True)


def from_two_ranks(text):
    return "".join(f"[rank{rank}]: {line}\n" for line in text.splitlines() for rank in (0, 1))


def flattened(text):
    return " ".join(text.split())


def through_powershell(text):
    """Windows PowerShell makes an error record of a program's first line of errors, and wraps the rest."""
    first, *rest = text.splitlines()
    record = [
        f"python : {first}",
        "At line:1 char:1",
        "+ python train.py 2> error.txt",
        f"    + CategoryInfo          : NotSpecified: ({first}:String) [], RemoteException",
        "    + FullyQualifiedErrorId : NativeCommandError",
        " ",
    ]
    wrapper = textwrap.TextWrapper(80, drop_whitespace=False, break_on_hyphens=False)
    return "\r\n".join([*record, *(part for line in rest for part in wrapper.wrap(line)), ""]).encode("utf-16")


FORMS = {
    "as printed": lambda text: text,
    "prose and noise": with_prose,
    "logger's prefix": logged,
    "from a forum": typeset,
    "two ranks": from_two_ranks,
    "one line": flattened,
    "in JSON": lambda text: json.dumps({"level": "error", "exc_info": moved(text, "C:\\new", "\\")}),
    "innermost first": for_a_debugger,
    "just my code": lambda text: for_a_debugger(text, only_own_code=True),
    "IPython": for_ipython,
    "IPython 7": for_old_ipython,
    "IPython on one line": lambda text: flattened(for_ipython(text)),
    "pytest": for_pytest,
    "chained": chained,
    "another machine": lambda text: moved(text, "/home/me/my project", "/"),
    "Windows": lambda text: "\ufeff" + moved(text, "C:\\Users\\me", "\\").replace("\n", "\r\n"),
    "PowerShell": through_powershell,
    "lines added since": lambda text: shifted(text, -3),
    "lines removed since": lambda text: shifted(text, 4),
    "all at once": lambda text: flattened(logged(for_a_debugger(shifted(moved(text, "D:\\x", "\\"), 2)))),
}

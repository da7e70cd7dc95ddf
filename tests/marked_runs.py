"""Runs a program whose lines are marked as for `torchlint.testing`, and with `# trace` where a trace must lead."""

import json

from torchlint.testing import MARKER


def assert_findings_are_as_marked(case, run, folder, *options):
    case.write(folder)
    done = run(*options, "--output-format", "json", "-o", folder / "found.json", folder / "main.py", cwd=folder)
    found = json.loads((folder / "found.json").read_text())

    def place(each):
        return str(each["filename"]).removeprefix(f"{folder}/"), each["location"]["row"]

    marks = sorted((*place(each), each["severity"], each["name"]) for each in found)
    assert marks == case.expected(), f"{done.stderr}{marks}"
    traced = {place(step) for each in found for step in each["trace"]}
    lines = [(name, *each) for name, code in case.files.items() for each in enumerate(code.split("\n"), start=1)]
    assert {(name, row) for name, row, line in lines if MARKER.sub("", line).endswith("# trace")} <= traced
    return done, found

import json

import pytest


@pytest.fixture
def causes(cli):
    """Of a pasted text: the certainty, the name, the file and the row of each."""

    def diagnose(text, *options):
        result = cli("diagnose", "--output-format", "json", *options, input=text)
        assert result.exit_code == 1, result.output
        diagnose.found, diagnose.remarks = json.loads(result.stdout), result.stderr
        return [(f["certainty"], f["name"], f["filename"].split("/")[-1], f["location"]["row"]) for f in diagnose.found]

    return diagnose

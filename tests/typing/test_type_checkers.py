import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.programs import program

SOURCE = Path(__file__).with_name("user_code.py")


@pytest.mark.parametrize("checker", ["mypy", "pyright"])
def test_a_wrong_implementation_argument_or_error_field_is_caught(checker):
    options = ["--strict"]
    if checker == "pyright":
        program("node")
        options = ["--pythonpath", sys.executable]
    report = subprocess.run(
        [sys.executable, "-m", checker, *options, SOURCE], capture_output=True, text=True
    ).stdout
    reported = {int(line) for line in re.findall(r"user_code\.py:(\d+)(?::\d+ -|:) error", report)}
    marked = {
        number for number, line in enumerate(SOURCE.read_text().splitlines(), 1) if line.endswith("# wrong")
    }
    assert reported == marked, report

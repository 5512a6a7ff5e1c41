"""Read the values out of a message, so that a test does not depend on its wording."""

import re
import shlex
from typing import NamedTuple


def numbers_in(message):
    """Return the whole numbers that stand alone in a message, in order."""
    numbers = re.findall(r"(?<![\w.])\d+(?:,\d{3})*(?!\w|\.\d)", message)
    return [int(number.replace(",", "")) for number in numbers]


def lines_with(value, output):
    """Return the lines of an output that name this value."""
    return [line for line in output.splitlines() if value in line]


class Ending(NamedTuple):
    answer: str
    command: str
    words: list[str]


def suggested_command(output):
    """Return the name and the arguments of the last command that an output suggests."""
    line = re.findall(r"^Next\b.*:\n  (.*)$", output, re.MULTILINE)[-1]
    _, flag, module, *words = shlex.split(line)
    assert flag == "-m"
    return module.removeprefix("probing."), words


def ending_of(output):
    """Return the answer and the suggested command with which a run's output ends."""
    answer, last_lines = output.split("\n\n")[-2:]
    assert last_lines.splitlines()[-1].startswith("Results: ")
    return Ending(answer, *suggested_command(last_lines))


def job_counts(output):
    """Return how many of a sweep's jobs ended in each state, by the tally that it prints."""
    tally = re.findall(r"(?<!\S)(\d+) (done|stored|skipped|failed|cut off)\b", output)
    return {state: int(count) for count, state in tally}

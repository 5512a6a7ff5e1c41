"""Read the values out of a message, so that a test does not depend on its wording."""

import re


def numbers_in(message):
    """Return the whole numbers that stand alone in a message, in order."""
    numbers = re.findall(r"(?<![\w.])\d+(?:,\d{3})*(?!\w|\.\d)", message)
    return [int(number.replace(",", "")) for number in numbers]


def lines_with(value, output):
    """Return the lines of an output that name this value."""
    return [line for line in output.splitlines() if value in line]


def job_counts(output):
    """Return how many of a sweep's jobs ended in each state, by the tally that it prints."""
    tally = re.findall(r"(?<!\S)(\d+) (done|stored|skipped|failed|cut off)\b", output)
    return {state: int(count) for count, state in tally}

import html
from pathlib import Path

from probing.pipeline import find_runs


def page_text():
    """Of the report in `outputs`."""
    return html.unescape(Path("outputs/report/index.html").read_text())


def records_below(root):
    """By folder. All must be readable."""
    found = find_runs(Path(root))
    assert not found.left_out
    return {run.folder: run.record for run in found.runs}

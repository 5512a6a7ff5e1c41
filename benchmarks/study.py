"""How soon a quick study gives its first findings, and when it ends, against the last release."""

import re
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.processes import checkout_of, time_in_turn
from benchmarks.timing import SST_2
from probing.cli.machine import count_cores

_RELEASE = "1c9f1cc"
_QUICK_STUDY = ("base=distilbert", f"tuned=[{SST_2}]", "data=open")
_FIRST_FINDINGS = re.compile(r"Early report: |Report: ")
_EVENT = re.compile(r"Planning|In all|Job \d|\[\d+\] Ended|\d+ jobs: |.*eport: ")


class _Log:
    """The lines of a running command's log, each with the seconds after which it was first seen."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "log"
        self.lines: list[tuple[float, str]] = []

    def read(self, seconds: float) -> None:
        """Add the whole lines that are new."""
        *whole_lines, _ = self._path.read_text(errors="replace").split("\n")
        self.lines += [(seconds, line) for line in whole_lines[len(self.lines) :]]

    def print_events(self, title: str) -> None:
        """Print when the plan, each job and each report started or ended."""
        print(f"{title}:")
        for seconds, line in self.lines:
            if _EVENT.match(line):
                print(f"  {seconds:6.1f} s  {line}")


def against_release(_: int, overrides: Sequence[str] = _QUICK_STUDY) -> None:
    """Once each, with empty caches. This needs the project's git history."""
    study = ("study", *overrides)
    with checkout_of(_RELEASE) as release, TemporaryDirectory() as new, TemporaryDirectory() as old:
        logs = [_Log(Path(new)), _Log(Path(old))]
        seconds, release_seconds = time_in_turn(
            [(Path(new), None, study), (Path(old), release, study)],
            lambda number, so_far: logs[number].read(so_far),
        )
    logs[1].print_events(_RELEASE)
    logs[0].print_events(f"This version, on {count_cores()} core(s)")
    first = next(seen for seen, line in logs[0].lines if _FIRST_FINDINGS.match(line))
    for title, measured in {"its first findings": first, "its end": seconds}.items():
        print(
            f"the quick study, {title}: {measured / release_seconds:.2f} of the whole time of "
            f"{_RELEASE}; {measured:.0f} s against {release_seconds:.0f} s"
        )

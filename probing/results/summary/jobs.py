"""The table at the end of a sweep or a study."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from probing.results.record import Record
from probing.results.tables import headline
from probing.terminal import print_table, results, shown_score

_HEADLINES = ("uuas", "root_accuracy", "las", "f1", "accuracy", "rsa")


@dataclass(frozen=True)
class JobState:
    name: str
    state: str
    """`done`, `stored`, `failed`, or `cut off` for one that began and never ended."""
    detail: str = ""


def scores_in_brief(record: Record) -> str:
    scores = {key: x for key, x in headline(record).items() if key.count("/") == 1}
    measure = next(m for m in _HEADLINES if any(key.endswith(f"/{m}") for key in scores))
    shown = [key for key in scores if key.endswith((f"/{measure}", "/compression"))]
    text = "  ".join(f"{key} {shown_score(scores[key])}" for key in shown)
    data = record["data"]
    return text + (
        " (sample)" if data["corpus"] == "sample" else " (a part)" * data.get("is_part", 0)
    )


def print_jobs(jobs: Sequence[JobState]) -> None:
    if not jobs:
        return
    shared = set.intersection(*(set(job.name.split()) for job in jobs)) if len(jobs) > 1 else set()
    rows = [
        [str(n), " ".join(x for x in job.name.split() if x not in shared), job.state, job.detail]
        for n, job in enumerate(jobs, 1)
    ]
    print_table(["job", "what", "state", "scores, or the cause"], rows)
    states = Counter(job.state for job in jobs)
    results.print(f"{len(jobs)} jobs: " + ", ".join(f"{n} {state}" for state, n in states.items()))
    if states.keys() - {"done", "stored"}:
        results.print("The same command runs only what is missing.")

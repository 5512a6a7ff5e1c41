"""Write a run's summary as the flat rows that `probing.load_results` returns."""

from collections.abc import Mapping
from typing import Any

from probing import fingerprints
from probing.reporting.summary import Summary

# Every row has these columns. They are None for an analysis that does not fill them.
_SHARED_COLUMNS = (
    "control_seed",
    "loss",
    "freeze",
    "truncate",
    "folder",
    "layer",
    "is_best_on_dev",
)
_FINGERPRINT_DIGITS = 12


def result_rows(
    summary: Summary, extra_columns: Mapping[str, Any] | None = None
) -> list[dict[str, Any]]:
    """Return the run's rows, each of which starts with the columns that identify the run."""
    result = summary.run.result
    condition = fingerprints.of_values([result.identity().condition])
    identifying = {
        "run_id": result.run_id,
        **result.fields(),
        "condition": condition[:_FINGERPRINT_DIGITS],
        "weights": result.fingerprints["weights"][:_FINGERPRINT_DIGITS],
        **dict.fromkeys(_SHARED_COLUMNS),
        "folder": str(summary.run.folder),
        **(extra_columns or {}),
    }
    return [{**identifying, **row} for row in summary.rows]

"""Send a run to its logger. W&B gets one run for each job, and a stored run only once."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from probing import atomic
from probing.results import selectivity, tree_drawing
from probing.results.folder import SENT_FILE, writing
from probing.results.naming import flat_fields, run_name
from probing.results.record import Record
from probing.results.tables import curve_points, headline, tables_of, write_csv_files
from probing.results.wandb_run import WandbRun, say_how_to_sync
from probing.settings import LoggerOptions

_SENT_FORMAT = 1


class Tracker:
    def __init__(self, options: LoggerOptions, output_dir: Path, folder: Path) -> None:
        self._options, self._output_dir, self._folder = options, output_dir, folder
        self._destination = {"entity": options.entity, "project": options.project}
        self._run: WandbRun | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if self._run is not None:
            self._run.finish(failed=failure is not None)

    def start(self, heading: Record) -> None:
        if self._options.name != "wandb":
            return
        fields = flat_fields(heading)
        options = replace(self._options, group=self._options.group or fields["task_name"])
        self._run = WandbRun(
            options,
            self._output_dir,
            name=run_name(heading),
            notes=heading["data"]["description"],
            job_type=heading["kind"],
            config=heading["config"] | fields,
        )

    def log(self, point: dict[str, float]) -> None:
        if self._run is not None:
            self._run.log(point)

    def publish(self, record: Record) -> None:
        with writing(self._folder):
            if self._options.name == "csv":
                write_csv_files(self._folder, record)
            elif self._options.name == "wandb":
                self._publish_to_wandb(record)

    def _publish_to_wandb(self, record: Record) -> None:
        sent = self._sent()
        if self._run is None:
            if any(self._has_it(entry) for entry in sent):
                return
            self.start(record)
            for point in curve_points(record):
                self.log(point)
        assert self._run is not None
        run, self._run = self._run, None
        for name, rows in tables_of(record).items():
            run.log_table(name, rows)
        if (drawing := self._folder / tree_drawing.FILE_NAME).is_file():
            run.log_file("trees", drawing)
        run.summarise(_summary(record))
        if "control_of" in record and (gaps := selectivity.beside(record, self._folder)):
            of_best = gaps[record.get("best_layer", 0)]
            run.summarise({f"{split}/selectivity": gap for split, gap in of_best.items()})
        if run.finish():
            entry = {**self._destination, "offline_folder": run.offline_folder}
            marker = {"format": _SENT_FORMAT, "sent_to": [*sent, entry]}
            atomic.write_text(self._folder / SENT_FILE, json.dumps(marker) + "\n")

    def _has_it(self, entry: dict[str, str | None]) -> bool:
        """An offline log counts while it exists; whether it was uploaded, only W&B knows."""
        folder = entry.get("offline_folder")
        if not self._destination.items() <= entry.items() or (folder and not Path(folder).is_dir()):
            return False
        if folder:
            say_how_to_sync(folder)
        return True

    def _sent(self) -> list[dict[str, str | None]]:
        try:
            return list(json.loads((self._folder / SENT_FILE).read_bytes())["sent_to"])
        except (OSError, ValueError, KeyError, TypeError):
            return []


def _summary(record: Record) -> dict[str, Any]:
    """The chosen probe's scores, in place of the last points of the curves."""
    return {
        **headline(record),
        **{f"cost/{key}": value for key, value in record["cost"].items()},
        "loss": record.get("loss"),
        "corpus": record["data"]["description"],
        **{k: v for k, v in record.get("training", {}).items() if k in ("best_step", "converged")},
        "precision": record["precision"],
        "notes": [note["message"] for note in record["notes"]],
    }

"""Send a run to its logger. W&B gets one run for each job, and a stored run only once."""

import json
import os
import shlex
from pathlib import Path
from typing import Any, Self

from probing import atomic
from probing.errors import ProbingError, first_line
from probing.results import record as records
from probing.results import selectivity, tree_drawing
from probing.results.naming import run_name
from probing.results.record import Record
from probing.results.tables import curve_points, headline, tables_of, write_csv_files
from probing.settings import LoggerOptions
from probing.terminal import messages

_SENT_FORMAT = 1


class Tracker:
    def __init__(self, options: LoggerOptions, output_dir: Path, folder: Path) -> None:
        self._options, self._output_dir, self._folder = options, output_dir, folder
        self._destination = {"entity": options.entity, "project": options.project}
        self._run: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        """Without `finish`, the next job of a sweep would be merged into this run."""
        if self._run is None:
            return
        offline, folder = self._run.offline, self._run_folder()
        address = None if offline or self._run.disabled else self._run.url
        self._run.finish(exit_code=1 if failure else 0)
        if offline and not failure:
            _say_how_to_sync(folder)
        elif address:
            messages.print(f"W&B: {address}")

    def start(self, heading: Record) -> None:
        if self._options.name != "wandb":
            return
        import wandb

        config = heading["config"] | {
            "run_id": heading["run_id"],
            "corpus": heading["data"]["corpus"],
        }
        # A sweep's jobs share a process, so each must get a run of its own.
        options: dict[str, Any] = {
            **self._destination,
            "group": self._options.group,
            "name": run_name(heading),
            "notes": heading["data"]["description"],
            "job_type": heading["kind"],
            "config": config,
            "dir": self._output_dir.resolve(),
            "reinit": "create_new",
            "settings": wandb.Settings(silent=True, console="off"),
        }
        try:
            self._run = wandb.init(mode=_mode(), **options)
        except wandb.Error as error:
            messages.print(f"W&B could not start ({first_line(error)}), so it logs offline.")
            try:
                self._run = wandb.init(mode="offline", **options)
            except wandb.Error as again:
                raise ProbingError(
                    f"W&B cannot log this run ({first_line(again)}). "
                    "Check logger.project and logger.entity, or use logger=csv."
                ) from again
        self._run.define_metric("*", step_metric="step")

    def log(self, point: dict[str, float]) -> None:
        if self._run is not None:
            self._run.log(point)

    def publish(self, record: Record) -> None:
        with records.writing(self._folder):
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
        import wandb

        for name, rows in tables_of(record).items():
            table = wandb.Table(columns=list(rows[0]), data=[list(row.values()) for row in rows])
            self._run.log({name: table})
        if (drawing := self._folder / tree_drawing.FILE_NAME).is_file():
            self._run.log({"trees": wandb.Html(drawing.read_text(encoding="utf-8"), inject=False)})
        self._run.summary.update(_summary(record))
        if "control_of" in record and (gaps := selectivity.beside(record, self._folder)):
            of_best = gaps[record.get("best_layer", 0)]
            self._run.summary.update({f"{s}/selectivity": gap for s, gap in of_best.items()})
        if not self._run.disabled:
            offline_folder = self._run_folder() if self._run.offline else None
            entry = {**self._destination, "offline_folder": offline_folder}
            marker = {"format": _SENT_FORMAT, "sent_to": [*sent, entry]}
            atomic.write_text(self._folder / records.SENT_FILE, json.dumps(marker) + "\n")

    def _has_it(self, entry: dict[str, str | None]) -> bool:
        """An offline log counts while it exists; whether it was uploaded, only W&B knows."""
        folder = entry.get("offline_folder")
        if not self._destination.items() <= entry.items() or (folder and not Path(folder).is_dir()):
            return False
        if folder:
            _say_how_to_sync(folder)
        return True

    def _run_folder(self) -> str:
        return str(Path(self._run.dir).parent)

    def _sent(self) -> list[dict[str, str | None]]:
        try:
            return list(json.loads((self._folder / records.SENT_FILE).read_bytes())["sent_to"])
        except (OSError, ValueError, KeyError, TypeError):
            return []


def _say_how_to_sync(folder: str) -> None:
    messages.print(
        f"W&B logged offline. To upload: wandb login && wandb sync {shlex.quote(folder)}"
    )


def _mode() -> Any:
    """Never prompts: without credentials, it is `offline`."""
    import wandb

    if (given := os.environ.get("WANDB_MODE")) in ("offline", "dryrun", "disabled"):
        return given
    configured = wandb.setup().settings.mode  # `wandb offline` writes it to a settings file.
    if configured in ("offline", "dryrun", "disabled"):
        return configured
    return configured if wandb.login(prompt=False, verify=False) else "offline"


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

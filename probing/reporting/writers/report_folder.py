"""Write a report's folder, with its HTML page, tables and figures, and send it to W&B."""

import base64
import shutil
from pathlib import Path

from probing.errors import ProbingError
from probing.reporting.content import Figure
from probing.reporting.report import Report
from probing.reporting.writers import latex, plotting
from probing.reporting.writers.csv_files import write_csv
from probing.reporting.writers.page import Image, page_html
from probing.reporting.writers.wandb_run import WandbRun
from probing.runs.folder import claim, writing
from probing.runs.settings import LoggerOptions
from probing.runs.sweep import Sweep

PAGE = "index.html"
_LISTING = ".files"
"""The file that lists what the last report wrote, which the next one may therefore delete."""
_PIXELS_PER_INCH = 105


def write(report: Report, folder: Path) -> None:
    """Write a report in place of the last one. Any files of the user's in the folder stay."""
    with claim(folder), writing(folder):
        scratch = folder.with_name(f".{folder.name}.partial")
        shutil.rmtree(scratch, ignore_errors=True)
        try:
            _write_files(report, scratch)
            _move_files(scratch, folder)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def send(report: Report, folder: Path, options: LoggerOptions, sweep: Sweep) -> None:
    """Log a report that has been written to `folder` as one W&B run."""
    run = WandbRun(
        options,
        folder.parent,
        sweep,
        name=report.title,
        job_type="report",
        config={"kind": "report"},
    )
    for part in report.parts():
        if isinstance(part, Figure):
            run.log_file(f"figures/{part.name}", folder / "figures" / f"{part.name}.png")
        else:
            run.log_table(f"tables/{part.name}", part.values)
    run.log_file("report", folder / PAGE)
    findings = [finding.text for finding in report.findings]
    run.update_summary({"findings": findings, "cautions": report.cautions})
    run.finish()


def _write_files(report: Report, folder: Path) -> None:
    """Write all of a report's files into an empty folder."""
    images = {}
    for part in report.parts():
        subfolder = folder / ("figures" if isinstance(part, Figure) else "tables")
        write_csv(subfolder / f"{part.name}.csv", part.values)
        if isinstance(part, Figure):
            inches = plotting.draw(part, subfolder)
            data = base64.b64encode((subfolder / f"{part.name}.png").read_bytes()).decode()
            images[part.name] = Image(data, round(inches * _PIXELS_PER_INCH))
        else:
            (subfolder / f"{part.name}.tex").write_text(latex.tabular(part), encoding="utf-8")
    methods = latex.methods_paragraph(report.methods.sentences)
    (folder / "methods.tex").write_text(methods, encoding="utf-8")
    (folder / "references.bib").write_text(report.methods.bibliography(), encoding="utf-8")
    (folder / PAGE).write_text(page_html(report, images), encoding="utf-8")


def _move_files(scratch: Path, folder: Path) -> None:
    """Move a new report's files into the folder, and delete those that only the last one had."""
    listing = folder / _LISTING
    if (folder / PAGE).exists() and not listing.exists():
        raise ProbingError(
            f"{folder / PAGE} is not a report of ours, so it is not overwritten. "
            "Move that folder away."
        )
    new_files = [path for path in scratch.rglob("*") if path.is_file()]
    new_names = {path.relative_to(scratch).as_posix() for path in new_files}
    old_names = set(listing.read_text().split()) if listing.exists() else set()
    for path in folder.glob("*/*"):
        if path.relative_to(folder).as_posix() in old_names - new_names:
            path.unlink()
    folder.mkdir(exist_ok=True)
    listing.write_text("\n".join(sorted(new_names)))
    for name in sorted(new_names, key=lambda name: name == PAGE):  # The page comes last.
        (folder / name).parent.mkdir(exist_ok=True)
        (scratch / name).replace(folder / name)

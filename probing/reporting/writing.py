"""Write a report's folder, and send it to W&B."""

import base64
import shutil
from importlib import resources
from pathlib import Path

import jinja2

from probing.errors import ProbingError
from probing.reporting import latex, plotting
from probing.reporting.content import Figure
from probing.reporting.report import Report
from probing.runs.folder import claim, writing
from probing.runs.settings import LoggerOptions
from probing.runs.sweep import Sweep
from probing.tracking.csv_files import write_csv
from probing.tracking.wandb_run import WandbRun

PAGE = "index.html"
_WRITTEN = ".files"
_PIXELS_AN_INCH = 105


def write(report: Report, folder: Path) -> None:
    """Replaces the files of the last report, and leaves any others."""
    with claim(folder), writing(folder):
        scratch = folder.with_name(f".{folder.name}.partial")
        shutil.rmtree(scratch, ignore_errors=True)
        try:
            _write_files(report, scratch)
            _replace(folder, scratch)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def _write_files(report: Report, folder: Path) -> None:
    images = {}
    for part in report.parts():
        place = folder / ("figures" if isinstance(part, Figure) else "tables")
        write_csv(place / f"{part.name}.csv", part.values)
        if isinstance(part, Figure):
            inches = plotting.draw(part, place)
            data = base64.b64encode((place / f"{part.name}.png").read_bytes()).decode()
            images[part.name] = {"data": data, "width": round(inches * _PIXELS_AN_INCH)}
        else:
            (place / f"{part.name}.tex").write_text(latex.tabular(part), encoding="utf-8")
    (folder / "methods.tex").write_text(report.methods.latex(), encoding="utf-8")
    (folder / "references.bib").write_text(report.methods.bibliography(), encoding="utf-8")
    source = (resources.files("probing.reporting") / "page.html").read_text(encoding="utf-8")
    engine = jinja2.Environment(autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    page = engine.from_string(source).render(report=report, images=images)
    (folder / PAGE).write_text(page, encoding="utf-8")


def _replace(folder: Path, scratch: Path) -> None:
    new = {path.relative_to(scratch).as_posix() for path in scratch.rglob("*") if path.is_file()}
    listing = folder / _WRITTEN
    if (folder / PAGE).exists() and not listing.exists():
        raise ProbingError(f"{folder / PAGE} is not a report of ours. Move that folder away.")
    old = set(listing.read_text().split()) if listing.exists() else set()
    for path in folder.glob("*/*"):
        if path.relative_to(folder).as_posix() in old - new:
            path.unlink()
    folder.mkdir(exist_ok=True)
    listing.write_text("\n".join(sorted(new)))
    for name in sorted(new, key=lambda name: name == PAGE):
        (folder / name).parent.mkdir(exist_ok=True)
        (scratch / name).replace(folder / name)


def send(report: Report, folder: Path, options: LoggerOptions, sweep: Sweep) -> None:
    """As one W&B run."""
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
    run.summarise({"findings": [x.text for x in report.findings], "cautions": report.cautions})
    run.finish()

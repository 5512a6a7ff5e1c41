"""python -m reproduction: run the paper's experiments that have no record, and write the page."""

import argparse
import sys
from pathlib import Path

from probing.cli.process import tune_memory
from probing.errors import ProbingError, one_of
from reproduction.jobs import BASE, TASKS, models_of
from reproduction.overrides import changing_results
from reproduction.page import PUBLISHED_PAGE, write_page
from reproduction.records import COMMITTED, RecordFolder
from reproduction.running import Reproduction
from reproduction.sizes import MODELS, SIZES

_DEFAULT_SIZE, _DEFAULT_BASE = "whole", "bert-base"


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m reproduction", epilog="The same command resumes.")
    parser.add_argument("--size", choices=SIZES, default=_DEFAULT_SIZE, help="whole by default")
    parser.add_argument("--base", default=_DEFAULT_BASE, help="a preset, a folder or a hub id")
    for task, name in MODELS.items():
        parser.add_argument(f"--{task}", help=f"a checkpoint to take as the {name} model")
    parser.add_argument("--only", help="the models to work on, such as base,Dep")
    parser.add_argument("--output", type=Path, help="outputs/paper-SIZE by default")
    parser.add_argument("--page", type=Path, help="where to write the page")
    parser.add_argument("--page-only", action="store_true", help="run nothing, and write the page")
    parser.add_argument(
        "overrides",
        nargs="*",
        help="tasks=[dependencies,srl] to run only those, or settings such as trainer=gpu",
    )
    return parser.parse_intermixed_args()


def _reproduction(arguments: argparse.Namespace) -> Reproduction:
    """Return the experiment that the command line asks for.

    Only the project's own experiment uses the committed records. Any other has its own.
    """
    checkpoints = {BASE: arguments.base}
    for task, model in MODELS.items():
        if getattr(arguments, task):
            checkpoints[model] = getattr(arguments, task)
    tasks = list(TASKS)
    overrides = []
    for word in arguments.overrides:
        if word.startswith("tasks="):
            tasks = [task.strip() for task in word.removeprefix("tasks=").strip("[]").split(",")]
        else:
            overrides.append(word)
    for task in tasks:
        one_of("tasks", task, TASKS)

    is_default = (
        arguments.size == _DEFAULT_SIZE
        and checkpoints == {BASE: _DEFAULT_BASE}
        and not changing_results(overrides)
    )
    output = (arguments.output or Path("outputs", f"paper-{arguments.size}")).expanduser()
    folder = COMMITTED if is_default and not arguments.output else output / "records"
    records = RecordFolder(folder)
    return Reproduction(SIZES[arguments.size], tasks, checkpoints, records, output, overrides)


def _reproduce(arguments: argparse.Namespace) -> None:
    reproduction = _reproduction(arguments)
    if not arguments.page_only:
        all_models = models_of(reproduction.size)
        models = arguments.only.split(",") if arguments.only else all_models
        for model in models:
            one_of("--only", model, tuple(all_models))
        reproduction.run_missing_jobs(models)
    is_published = reproduction.records.path == COMMITTED
    page = PUBLISHED_PAGE if is_published else reproduction.output / "reproduction.md"
    page = arguments.page or page
    write_page(reproduction.records.read_all(), page, arguments.size)
    print(f"Page: {page}")


def main() -> None:
    tune_memory()
    try:
        _reproduce(_parse_arguments())
    except (ProbingError, OSError) as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit("Interrupted. The same command resumes.")


if __name__ == "__main__":
    main()

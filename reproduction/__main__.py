"""python -m reproduction: fine-tune, run the paper's experiments, and write the page."""

import argparse
import sys
from pathlib import Path
from typing import Any

from probing import study
from probing.analyses.analysis import Loaders
from probing.cli.composing import build, compose_settings, path_of
from probing.cli.overrides import override
from probing.errors import ProbingError
from probing.pipeline import run
from probing.runs.settings import ModelOptions
from reproduction.sizes import MODELS, SIZES


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m reproduction", epilog="The same command resumes.")
    parser.add_argument("--size", choices=SIZES, default="small", help="small by default")
    parser.add_argument("--base", default="bert-base", help="a preset, a folder or a hub id")
    for task, name in MODELS.items():
        parser.add_argument(f"--{task}", help=f"a checkpoint to take as the {name} model")
    parser.add_argument("--output", type=Path, help="outputs/paper-SIZE by default")
    parser.add_argument("--page", type=Path, help="reproduction.md in the output by default")
    parser.add_argument("overrides", nargs="*", help="for probing.study, such as logger=wandb")
    return parser.parse_args()


def _reproduce(arguments: argparse.Namespace) -> None:
    """Fine-tune the models that were not given, run the study, and write the page."""
    from reproduction.page import write_page

    size, base = SIZES[arguments.size], path_of(arguments.base)
    output = (arguments.output or Path("outputs", f"paper-{arguments.size}")).expanduser()
    shared = [f"data={size.data}", override("output_dir", output), "logger=none"]
    tuned = []
    for task, name in MODELS.items():
        if (path := getattr(arguments, task)) is None:
            tuning = [f"downstream={task}", override("model.path", base), *size.tuning[task]]
            done: Any = run(compose_settings("finetune", [*shared, *tuning]), Loaders(build))
            path = done.result.saved_model(done.folder)
        tuned.append(f"{override('model.path', path)} model.label={name}")
    models = [override("base", base), override("tuned", tuned)]
    sys.argv[1:] = ["size=full", *shared, *models, *size.study, *arguments.overrides]
    study.main()
    base_model, page = ModelOptions(base).find(), arguments.page or output / "reproduction.md"
    key = " ".join(base_model.fingerprints.values())
    write_page(output, key, page, arguments.size)
    print(f"Page: {page}")


def main() -> None:
    try:
        _reproduce(_arguments())
    except (ProbingError, OSError) as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit("Interrupted. The same command resumes.")


if __name__ == "__main__":
    main()

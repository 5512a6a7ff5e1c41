"""python -m probing.finetune: fine-tune a model on MNLI, SQuAD or parsing, or score one."""

from probing.cli.launch import launch
from probing.runs.finetune.settings import FinetuneSettings


def _finetune(settings: FinetuneSettings) -> None:
    # Imported here, so that --help and typos are answered at once.
    from probing.results.summary import print_summary
    from probing.runs.finetune.finetune import finetune

    outcome = finetune(settings)
    print_summary(outcome.record, outcome.folder, outcome.was_stored)


def main() -> None:
    launch("finetune", _finetune)


if __name__ == "__main__":
    main()

"""python -m probing.finetune: fine-tune a model on MNLI, SQuAD or parsing, or score one."""

from probing.cli.launch import launch
from probing.runs.finetune.settings import FinetuneSettings
from probing.runs.keeping import Outcome


def _finetune(settings: FinetuneSettings) -> Outcome:
    from probing.runs.finetune.finetune import finetune  # Here, so that --help is quick.

    return finetune(settings)


def main() -> None:
    launch("finetune", _finetune)


if __name__ == "__main__":
    main()

"""python -m probing.finetune: fine-tune a model on MNLI, SQuAD or parsing, or score one."""

from probing.cli.launch import launch


def main() -> None:
    """Run the command with the arguments of this process."""
    launch("finetune")


if __name__ == "__main__":
    main()

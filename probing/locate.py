"""python -m probing.locate: which blocks of a tuned model carry its new behaviour."""

from probing.cli.checkpoints import analyse_each
from probing.cli.launch import launch


def main() -> None:
    """Run the command with the arguments of this process."""
    launch("locate", analyse_each)


if __name__ == "__main__":
    main()

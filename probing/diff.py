"""python -m probing.diff: what a tuned language model has picked up, and what it has forgotten."""

from probing.cli.checkpoints import analyse_each
from probing.cli.launch import launch


def main() -> None:
    """Run the command with the arguments of this process."""
    launch("diff", analyse_each)


if __name__ == "__main__":
    main()

"""python -m probing.train: train a probe on a frozen encoder, and score it."""

from probing.cli.launch import launch


def main() -> None:
    """Run the command with the arguments of this process."""
    launch("train")


if __name__ == "__main__":
    main()

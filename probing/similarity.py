"""python -m probing.similarity: compare two models' layers on one text, by RSA and CKA."""

from probing.cli.launch import launch


def main() -> None:
    """Run the command with the arguments of this process."""
    launch("similarity")


if __name__ == "__main__":
    main()

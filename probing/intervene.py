"""python -m probing.intervene: whether a model uses a property that a probe can read."""

from probing.cli.launch import launch


def main() -> None:
    """Run the command with the arguments of this process."""
    launch("intervene")


if __name__ == "__main__":
    main()

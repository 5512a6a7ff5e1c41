"""python -m probing.intervene: whether a model uses a property that a probe can read."""

from probing.cli.launch import analyse, launch


def main() -> None:
    launch("intervene", analyse)


if __name__ == "__main__":
    main()

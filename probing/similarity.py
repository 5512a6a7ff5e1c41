"""python -m probing.similarity: compare two models' layers on one text, by RSA and CKA."""

from probing.cli.launch import launch
from probing.runs.keeping import Outcome
from probing.runs.similarity.settings import SimilaritySettings


def _similarity(settings: SimilaritySettings) -> Outcome:
    from probing.runs.similarity.compare import compare  # Here, so that --help is quick.

    return compare(settings)


def main() -> None:
    launch("similarity", _similarity)


if __name__ == "__main__":
    main()

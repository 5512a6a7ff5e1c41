"""python -m probing.similarity: compare two models' layers on one text, by RSA and CKA."""

from probing.cli.launch import launch
from probing.runs.similarity.settings import SimilaritySettings


def _similarity(settings: SimilaritySettings) -> None:
    # Imported here, so that --help and typos are answered at once.
    from probing.results.summary import print_summary
    from probing.runs.similarity.compare import compare

    outcome = compare(settings)
    print_summary(outcome.record, outcome.folder, outcome.was_stored)


def main() -> None:
    launch("similarity", _similarity)


if __name__ == "__main__":
    main()

"""Generate the sample's whole texts: reviews with their edits, NLI pairs, and minimal pairs."""

import hashlib
from collections.abc import Iterator, Mapping
from itertools import islice, product

from probing.data.example import BAD, GOOD, Example, Target
from probing.data.sample import lexicon

SOURCE = "the generated sample"
"""What messages call the place that a generated example comes from."""

_PRAISE_AND_BLAME = (("well", "badly"), ("with care", "without care"), ("beautifully", "poorly"))

_Scene = tuple[str, lexicon.Verb, str]
"""Who did what to which thing."""


def text_splits(task_name: str, sizes: Mapping[str, int]) -> dict[str, list[Example]]:
    """Return splits with these numbers of texts, in which no scene is used twice."""
    subjects = [" ".join(words) for words in product(lexicon.ADJECTIVES, lexicon.PEOPLE)]
    verbs = [verb for verb in lexicon.VERBS if verb.takes == "thing"]
    scenes = sorted(product(subjects, verbs, lexicon.THINGS), key=_shuffling_key)
    write = {"sentiment": _reviews, "nli": _nli_pair, "blimp": _minimal_pair}[task_name]
    examples = (example for number, scene in enumerate(scenes) for example in write(number, scene))
    return {name: list(islice(examples, size)) for name, size in sizes.items()}


def _shuffling_key(scene: _Scene) -> bytes:
    """Return a hash of the scene, which gives the same mixed order in every Python version."""
    subject, verb, thing = scene
    return hashlib.sha256(f"{subject} {verb.base} {thing}".encode()).digest()


def _reviews(number: int, scene: _Scene) -> Iterator[Example]:
    """Yield a positive review and its negative edit, as one group."""
    subject, verb, thing = scene
    for label, manner in zip(("Positive", "Negative"), _PRAISE_AND_BLAME[number % 3], strict=True):
        yield _example(label, number, f"The {subject} {verb.past} the {thing} {manner}.")


def _nli_pair(number: int, scene: _Scene) -> Iterator[Example]:
    """Yield one premise with a hypothesis. The three labels take turns."""
    subject, verb, thing = scene
    label, hypothesis = (
        ("entailment", f"The {thing} was {verb.past}."),
        ("contradiction", f"The {thing} was not {verb.past}."),
        ("neutral", f"The {thing} was {verb.past} on {lexicon.DAYS[number % 4]}."),
    )[number % 3]
    yield _example(label, None, f"The {subject} {verb.past} the {thing}.", hypothesis)


def _minimal_pair(number: int, scene: _Scene) -> Iterator[Example]:
    """Yield a sentence with and without agreement. `was` and `were` are good equally often."""
    subject, verb, thing = scene
    is_plural = number % 2 == 1
    noun = f"{thing}s" if is_plural else thing
    good_form, bad_form = ("were", "was") if is_plural else ("was", "were")
    yield _example(GOOD, number, f"The {noun} {good_form} {verb.past} by the {subject}.")
    yield _example(BAD, number, f"The {noun} {bad_form} {verb.past} by the {subject}.")


def _example(label: str, group: int | None, *texts: str) -> Example:
    """Return an example whose one target is the whole text, or the pair of texts."""
    words = tuple(" ".join(texts).split())
    targets = (Target.for_whole_text(len(words), (label,)),)
    return Example(words, targets, SOURCE, texts=texts, group=None if group is None else str(group))

"""The table that says which open corpus each task uses, and which function loads it."""

from collections.abc import Callable
from typing import NamedTuple

from probing.data.corpora import ewt, gum, semeval, spr2, whole_texts
from probing.data.corpus import Origin
from probing.data.example import Example
from probing.data.reading import Reading


class OpenTask(NamedTuple):
    """The description of a task's corpus, and the function that returns its splits."""

    origin: Origin
    load: Callable[[Reading], dict[str, list[Example]]]


_EWT = "UD English-EWT r2.16"
_GUM = OpenTask(Origin("gum", "GUM 11.1, six genres", used_by_paper=False), gum.load)
_EWT_TREES = OpenTask(
    Origin("ud_ewt", f"{_EWT} (jiant has r2.2)", used_by_paper=True), ewt.load_treebank
)
_EWT_TAGS = OpenTask(Origin("ud_ewt", _EWT, used_by_paper=False), ewt.load_treebank)

OPEN_TASKS = {
    "pos": _EWT_TAGS,
    "morphology": _EWT_TAGS,
    "dependencies": _EWT_TREES,
    "tree_distance": _EWT_TREES,
    "tree_depth": _EWT_TREES,
    "constituents": _GUM,
    "entities": _GUM,
    "coref": OpenTask(Origin("ontogum", "OntoGUM 11.1, six genres", used_by_paper=False), gum.load),
    "srl": OpenTask(
        Origin("propbank_ewt", f"PropBank on {_EWT}", used_by_paper=False), ewt.load_propbank
    ),
    "spr": OpenTask(Origin("spr2", "SPR2", used_by_paper=False), spr2.load),
    "relations": OpenTask(
        Origin("semeval2010_task8", "SemEval-2010 task 8", used_by_paper=True), semeval.load
    ),
    "sentiment": OpenTask(
        Origin(
            "counterfactual_sentiment", "IMDb reviews with counterfactual edits", used_by_paper=None
        ),
        whole_texts.load_sentiment,
    ),
    "nli": OpenTask(
        Origin("counterfactual_nli", "SNLI pairs with counterfactual edits", used_by_paper=None),
        whole_texts.load_nli,
    ),
    "blimp": OpenTask(
        Origin("blimp", "BLiMP, 13 paradigms", used_by_paper=None), whole_texts.load_blimp
    ),
}

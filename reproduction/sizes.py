"""How much of the paper is run."""

from dataclasses import dataclass

MODELS = {"mnli": "MNLI", "squad": "SQuAD", "dep": "Dep"}
"""Each downstream task, and its model's name in the paper."""
DOMAINS = {"MNLI": "mnli", "SQuAD": "squad", "Dep": "ewt"}
"""The kind of text that each model was tuned on."""


@dataclass(frozen=True)
class Size:
    """The budget of a reproduction, as overrides for its commands."""

    tuning: dict[str, tuple[str, ...]]
    """Overrides of `probing.finetune`, for each downstream task."""
    study: tuple[str, ...]
    """Overrides of `probing.study size=full`."""
    data: str = "open"


_ONLY_THE_PAPERS = ("layerwise_tasks=0", "control_tasks=0", "convex_tasks=0", "locate_texts=0")
_ONE_QUICK_EPOCH = ("training.epochs=1", "training.learning_rate=7e-5")
_SMALL_TUNING = {
    "mnli": _ONE_QUICK_EPOCH,
    "squad": (*_ONE_QUICK_EPOCH, "data.limit=1000", "training.batch_size=8"),
    "dep": ("training.epochs=2",),
}
_SMALL_STUDY = (
    *("data.limit=2000", "seeds=[0]", "mdl_cuts=coarse", "pool=2"),
    "edge_overrides=['recipe.min_gain=0.005','recipe.watch_loss=false',"
    "'recipe.lr_patience=1','recipe.patience=2']",
)

SIZES = {
    "full": Size(dict.fromkeys(MODELS, ()), _ONLY_THE_PAPERS),
    "small": Size(_SMALL_TUNING, (*_ONLY_THE_PAPERS, *_SMALL_STUDY)),
    "trial": Size(
        dict.fromkeys(MODELS, ("data.limit=16", "training.max_steps=2")),
        (
            *(*_ONLY_THE_PAPERS, "seeds=[0]", "mdl_tasks=0", "data.limit=12", "pool=1"),
            *("tasks=[dependencies]", "overrides=['recipe.max_steps=2']"),
        ),
        "sample",
    ),
}

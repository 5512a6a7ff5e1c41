"""Controls: a run is given one, which may replace its model's weights or its labels."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, ClassVar

from probing.data.control import with_random_labels
from probing.data.corpus import Corpus
from probing.errors import ProbingError
from probing.models.model import Erased, Model, RandomWeights
from probing.runs.result import Method
from probing.runs.settings import ControlOptions
from probing.terminal import Notes


@dataclass(frozen=True)
class Control:
    """This one changes nothing."""

    changes_model: ClassVar[bool] = False
    changes_labels: ClassVar[bool] = False

    name: str = "none"
    seed: int = 0
    keep_embeddings: bool = False

    def __bool__(self) -> bool:
        return self.changes_model or self.changes_labels

    @property
    def title(self) -> str:
        kept = ", trained embeddings" * self.keep_embeddings
        return self.name.replace("_", " ") + kept + f", draw {self.seed}" * bool(self.seed)

    def methods(self) -> list[Method]:
        return []

    def model(self, model: Model) -> Model:
        return model

    def corpus(self, corpus: Corpus, notes: Notes) -> Corpus:
        return corpus

    def determinants(self, versions: Mapping[str, object]) -> dict[str, Any] | None:
        return asdict(self) if self else None


@dataclass(frozen=True)
class RandomEncoder(Control):
    """The same architecture with freshly drawn weights."""

    changes_model = True
    name: str = "random_encoder"

    def methods(self) -> list[Method]:
        kept = ", but for its embeddings" * self.keep_embeddings
        return [Method(f"One baseline was the same architecture with random weights{kept}")]

    def model(self, model: Model) -> Model:
        if any(isinstance(edit, Erased) for edit in model.edits):
            raise ProbingError(
                "model.erase was fitted on the trained weights. Leave it or the control out."
            )
        return model.edited(RandomWeights(self.seed, self.keep_embeddings))

    def determinants(self, versions: Mapping[str, object]) -> dict[str, Any]:
        return asdict(self) | {"libraries": [versions["torch"], versions["transformers"]]}


@dataclass(frozen=True)
class RandomLabels(Control):
    """A random but stable label for each word type."""

    changes_labels = True
    name: str = "random_labels"

    def methods(self) -> list[Method]:
        text = "Selectivity was measured against a control task of random labels"
        return [Method(text, ("hewitt2019designing",))]

    def corpus(self, corpus: Corpus, notes: Notes) -> Corpus:
        return with_random_labels(corpus, self.seed, notes)


NO_CONTROL = Control()
_CONTROLS = {kind().name: kind for kind in (RandomEncoder, RandomLabels)}


def control_for(options: ControlOptions) -> Control:
    """The one that the keys `control.*` ask for."""
    return _CONTROLS[options.name](**asdict(options)) if options.name in _CONTROLS else NO_CONTROL

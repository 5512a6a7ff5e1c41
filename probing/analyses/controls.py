"""Controls, which replace a run's weights or labels by random ones, to give it a baseline."""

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
    """The control that changes nothing, and the base class of the others."""

    changes_model: ClassVar[bool] = False
    changes_labels: ClassVar[bool] = False

    name: str = "none"
    seed: int = 0
    keep_embeddings: bool = False

    def __bool__(self) -> bool:
        return self.changes_model or self.changes_labels

    @property
    def title(self) -> str:
        """What tables and reports call this control."""
        title = self.name.replace("_", " ")
        if self.keep_embeddings:
            title += ", trained embeddings"
        if self.seed:
            title += f", draw {self.seed}"
        return title

    def methods(self) -> list[Method]:
        """Return the sentences that describe this control in a paper's methods section."""
        return []

    def model(self, model: Model) -> Model:
        """Return the model on which the run is made."""
        return model

    def corpus(self, corpus: Corpus, notes: Notes) -> Corpus:
        """Return the corpus on which the run is made."""
        return corpus

    def determinants(self, versions: Mapping[str, object]) -> dict[str, Any] | None:
        """Return what this control adds to a run's name, given the libraries' versions."""
        return asdict(self) if self else None


@dataclass(frozen=True)
class RandomEncoder(Control):
    """A control that gives the same architecture freshly drawn weights."""

    changes_model = True
    name: str = "random_encoder"

    def methods(self) -> list[Method]:
        kept = ", but for its embeddings" if self.keep_embeddings else ""
        return [Method(f"One baseline was the same architecture with random weights{kept}")]

    def model(self, model: Model) -> Model:
        if any(isinstance(edit, Erased) for edit in model.edits):
            raise ProbingError(
                "model.erase was fitted on the trained weights. Leave it or the control out."
            )
        return model.edited(RandomWeights(self.seed, self.keep_embeddings))

    def determinants(self, versions: Mapping[str, object]) -> dict[str, Any]:
        # What a seed draws depends on these libraries.
        return asdict(self) | {"libraries": [versions["torch"], versions["transformers"]]}


@dataclass(frozen=True)
class RandomLabels(Control):
    """A control that gives each word type a random but fixed label."""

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
    """Return the control that the keys `control.*` ask for."""
    return _CONTROLS[options.name](**asdict(options)) if options.name in _CONTROLS else NO_CONTROL

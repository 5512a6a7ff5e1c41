"""A study's jobs, in an order that needs one model's features at a time."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from probing.encoder.checkpoint import Checkpoint
from probing.errors import ProbingError
from probing.runs.inputs import Builder
from probing.runs.keeping import Outcome
from probing.runs.similarity.compare import compare
from probing.runs.similarity.settings import SimilaritySettings
from probing.runs.study.corpora import Corpora
from probing.runs.study.settings import StudySettings
from probing.runs.train import train
from probing.settings import ModelOptions, TrainSettings

Composer = Callable[[str, Sequence[str]], Any]
"""From a command's config name and overrides to its typed settings."""

_SHARED = ("trainer", "cache", "output_dir", "force")
_SET_BY_THE_STUDY = re.compile(
    r"\W*(trainer|cache|output_dir|force|logger|precision|seed|control=|control\.name|mdl=|probe=|probe\.mode"
    r"|model(?!\.max_length))"
)


@dataclass(frozen=True)
class StudyJob:
    encoder: str
    what: str
    settings: TrainSettings | SimilaritySettings
    checkpoint: Checkpoint

    @property
    def name(self) -> str:
        return f"{self.encoder}: {self.what} seed={self.settings.seed}"


class Study:
    def __init__(
        self,
        settings: StudySettings,
        compose: Composer,
        build: Builder,
        path_of: Callable[[str], str],
    ) -> None:
        self.settings, self.build, self.corpora = settings, build, Corpora()
        self._compose, self._path_of = cache(compose), path_of
        self._base, *tuned = models = self._models()
        group = settings.logger.group or f"study of {self._base.label}"
        self.logger = replace(settings.logger, group=group)
        checkpoints = [model.find() for model in models]
        if len({found.weights_fingerprint for found in checkpoints}) < len(models):
            raise ProbingError("Two of base and tuned have the same weights. Name each model once.")
        self.base_checkpoint = base = checkpoints[0]
        self.base_fingerprints = f"{base.weights_fingerprint} {base.tokenizer_fingerprint}"
        self.jobs = [*self._probes(self._base, base), *self._probes(self._base, base, True)]
        for model, found in zip(tuned, checkpoints[1:], strict=True):
            self.jobs += [*self._probes(model, found), *self._comparisons(model, found)]

    def _models(self) -> list[ModelOptions]:
        models = [
            self._compose("config", tuple(_words(name))).model
            if name.startswith(("model=", "model.path="))
            else ModelOptions(self._path_of(name))
            for name in (self.settings.base, *self.settings.tuned)
        ]
        labels = [model.label for model in models]
        return [replace(m, label=m.path) if labels.count(m.label) > 1 else m for m in models]

    def run(self, job: StudyJob) -> Outcome:
        if isinstance(job.settings, SimilaritySettings):
            return compare(job.settings)
        return train(job.settings, self.build, self.corpora)

    def _probes(
        self, model: ModelOptions, found: Checkpoint, is_random: bool = False
    ) -> Iterator[StudyJob]:
        study, edge_tasks = self.settings, 0
        encoder = f"{model.label}" + ", random" * is_random
        for task in study.tasks:
            is_tree = self._probe(task, "").task.is_tree
            edge_tasks += not is_tree
            analyses = (
                ["probe=layerwise"] if is_tree else self._analyses(edge_tasks, model, is_random)
            )
            for analysis in analyses:
                probe = self._probe(
                    task,
                    analysis + " control=random_encoder" * is_random,
                    () if is_tree else study.edge_overrides,
                )
                own = replace(model, max_length=model.max_length or probe.model.max_length)
                for seed in study.seeds:
                    settings = replace(
                        probe, model=own, seed=seed, precision=study.precision, **self._shared()
                    )
                    yield StudyJob(encoder, f"{task} {analysis}", settings, found)

    def _analyses(self, rank: int, model: ModelOptions, is_random: bool) -> list[str]:
        """Of the edge task of that rank. The mix comes first, as it stores the others' layers."""
        study, is_trained = self.settings, not is_random
        is_due = {
            "probe=mix": True,
            "probe=top": True,
            "probe=lexical": is_trained and model is self._base,
            "probe=layerwise": rank <= study.layerwise_tasks,
            f"probe=mix mdl={study.mdl_cuts}": is_trained and rank <= study.mdl_tasks,
            "probe=top control=random_labels": is_trained and rank <= study.control_tasks,
        }
        return [analysis for analysis in is_due if is_due[analysis]]

    def _probe(self, task: str, analysis: str, of_size: Sequence[str] = ()) -> TrainSettings:
        data = self.settings.data
        usual = [
            f"data.source={data.source}",
            f"data.limit={'null' if data.limit is None else data.limit}",
        ]
        own = _words(task) if "=" in task else [f"task={task}"]
        for word in filter(_SET_BY_THE_STUDY.match, (*self.settings.overrides, *own)):
            raise ProbingError(
                f"{word} would be ignored, since the study sets that for each job. Use the study's "
                "own key, or for a model: \"base='model.path=NAME model.revision=BRANCH'\"."
            )
        return self._compose(
            "config", (*usual, *of_size, *self.settings.overrides, *own, *analysis.split())
        )

    def _comparisons(self, model: ModelOptions, found: Checkpoint) -> Iterator[StudyJob]:
        study = self.settings
        usual = self._compose("similarity", ("other.path=.", f"pool={study.pool}"))
        for text in (
            ["sample"] * bool(study.texts) if study.data.source == "sample" else study.texts
        ):
            settings = replace(usual, model=self._base, other=model, text=text, **self._shared())
            yield StudyJob(f"{model.label}", f"similarity text={text}", settings, found)

    def _shared(self) -> dict[str, Any]:
        return {key: getattr(self.settings, key) for key in _SHARED} | {"logger": self.logger}


def _words(overrides: str) -> list[str]:
    """Split at spaces outside quotes, which stay for Hydra to read."""
    return re.findall(r"""(?:[^\s'"]|'[^']*'|"[^"]*")+""", overrides)

"""A study's jobs, in an order that needs one model's features at a time."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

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


@dataclass(frozen=True)
class StudyJob:
    encoder: str
    what: str
    settings: TrainSettings | SimilaritySettings

    @property
    def name(self) -> str:
        return f"{self.encoder}: {self.what} seed={self.settings.seed}"


class Study:
    def __init__(
        self,
        settings: StudySettings,
        base: ModelOptions,
        tuned: Sequence[ModelOptions],
        compose: Composer,
        build: Builder,
    ) -> None:
        self.settings, self.build, self.corpora = settings, build, Corpora()
        self._base, self._compose = base, cache(compose)
        self.logger = replace(
            settings.logger, group=settings.logger.group or f"study of {base.label}"
        )
        self.checkpoints = {m.path: m.find() for m in (base, *tuned)}
        found = self.checkpoints[base.path]
        self.base_fingerprints = f"{found.weights_fingerprint} {found.tokenizer_fingerprint}"
        if len({c.weights_fingerprint for c in self.checkpoints.values()}) <= len(tuned):
            raise ProbingError("Two of base and tuned have the same weights. Name each model once.")
        self.jobs = [*self._probes(base), *self._probes(base, is_random=True)]
        for model in tuned:
            self.jobs += [*self._probes(model), *self._comparisons(model)]

    def run(self, job: StudyJob) -> Outcome:
        if isinstance(job.settings, SimilaritySettings):
            return compare(job.settings)
        return train(job.settings, self.build, self.corpora)

    def _probes(self, model: ModelOptions, is_random: bool = False) -> Iterator[StudyJob]:
        study, edge_tasks = self.settings, 0
        encoder = f"{model.label}" + ", random" * is_random
        for task in study.tasks:
            if self._probe(task, "").task.is_tree:
                analyses = ["probe=layerwise"]
            else:
                edge_tasks += 1
                # The mix comes first, as it stores the layers of the others.
                analyses = ["probe=mix", "probe=top"]
                analyses += ["probe=lexical"] * (model is self._base and not is_random)
                if not is_random:
                    analyses += ["probe=layerwise"] * (edge_tasks <= study.layerwise_tasks)
                    analyses += [f"probe=mix mdl={study.mdl_cuts}"] * (edge_tasks <= study.mdl_tasks)
                    analyses += ["probe=top control=random_labels"] * (
                        edge_tasks <= study.control_tasks
                    )
            for analysis in analyses:
                probe = self._probe(task, analysis + " control=random_encoder" * is_random)
                own = replace(model, max_length=probe.model.max_length)
                for seed in study.seeds:
                    settings = replace(
                        probe, model=own, seed=seed, precision=study.precision, **self._shared()
                    )
                    yield StudyJob(encoder, f"{task} {analysis}", settings)

    def _probe(self, task: str, analysis: str) -> TrainSettings:
        data = self.settings.data
        usual = [f"data.source={data.source}"] + [f"data.limit={data.limit}"] * (
            data.limit is not None
        )
        own = _words(task) if "=" in task else [f"task={task}"]
        return self._compose("config", (*usual, *self.settings.overrides, *own, *analysis.split()))

    def _comparisons(self, model: ModelOptions) -> Iterator[StudyJob]:
        study = self.settings
        usual = self._compose("similarity", ("other.path=.", f"pool={study.pool}"))
        for text in (
            ["sample"] * bool(study.texts) if study.data.source == "sample" else study.texts
        ):
            settings = replace(usual, model=self._base, other=model, text=text, **self._shared())
            yield StudyJob(f"{model.label}", f"similarity text={text}", settings)

    def _shared(self) -> dict[str, Any]:
        return {key: getattr(self.settings, key) for key in _SHARED} | {"logger": self.logger}


def _words(overrides: str) -> list[str]:
    """Split at spaces outside quotes, which stay for Hydra to read."""
    return re.findall(r"""(?:[^\s'"]|'[^']*'|"[^"]*")+""", overrides)

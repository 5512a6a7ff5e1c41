"""A study's jobs, in an order that needs one model's features at a time."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from probing.analyses.analysis import Builder, Loaders
from probing.analyses.probe.settings import TrainSettings, TransferOptions
from probing.data.corpus import Corpus
from probing.data.options import DataOptions, SourceOptions
from probing.data.probe_corpus import load_corpus
from probing.data.task import Task
from probing.errors import ProbingError
from probing.models.chat_source import first_chat_source
from probing.models.checkpoint import Checkpoint
from probing.models.model import Model
from probing.pipeline import run
from probing.reporting.summary import summarize
from probing.runs import series
from probing.runs.record import Run
from probing.runs.result import Result
from probing.runs.series import Composer
from probing.runs.settings import ModelOptions
from probing.studies.settings import StudySettings
from probing.terminal import Notes, messages

Options = TypeVar("Options", bound=SourceOptions)

_MOST_TARGETS_KEPT = 2_000_000  # About a gigabyte.


class _Corpora:
    """Reads each task's corpus once for the many jobs that use it."""

    def __init__(self) -> None:
        self._kept: dict[str, tuple[Corpus, Notes]] = {}

    def __call__(
        self, task: Task, data: DataOptions, notes: Notes, transfer: Sequence[str]
    ) -> Corpus:
        key = repr((task, data, transfer))
        if key not in self._kept:
            while self._targets() > _MOST_TARGETS_KEPT:
                del self._kept[next(iter(self._kept))]
            said = Notes(about=task.label_for(data.train))
            self._kept[key] = load_corpus(task, data, said, transfer), said
        corpus, said = self._kept[key]
        notes.entries += said.entries
        return corpus

    def _targets(self) -> int:
        return sum(s.targets for corpus, _ in self._kept.values() for s in corpus.splits.values())


_SHARED = ("trainer", "cache", "output_dir", "force")
_DATA_SIZE = re.compile(r"\+*data\.(limit|subsample)=")
_SET_BY_THE_STUDY = re.compile(
    r"\W*(trainer|cache|output_dir|force|logger|precision|seed|control=|control\.name|mdl=|probe=|probe\.mode"
    r"|model(?!\.max_length))"
)


@dataclass(frozen=True)
class StudyJob:
    """One run, and what the plan calls it."""

    encoder: str
    what: str
    settings: Any

    @property
    def name(self) -> str:
        return f"{self.encoder}: {self.what} seed={self.settings.seed}"


class Study:
    """The jobs that a study's settings stand for."""

    def __init__(
        self,
        settings: StudySettings,
        compose: Composer,
        build: Builder,
        options_of: Callable[[str, Composer], ModelOptions],
    ) -> None:
        self.settings, self._found = settings, dict[str, Model]()
        self._compose, self._named = cache(compose), dict[str, ModelOptions]()

        def options(name: str) -> ModelOptions:
            return replace(self._named.get(name) or options_of(name, self._compose))

        self._chat_source: Checkpoint | None = None
        self.loaders = Loaders(build, _Corpora(), self._find, options=options)
        self._base, *tuned = self._distinct(_with_one_template(self._models()))
        self._chat_source = first_chat_source([self._find(model) for model in (*tuned, self._base)])
        group = settings.logger.group or f"study of {self._base.label}"
        self.logger = replace(settings.logger, group=group)
        self.base_fingerprints = " ".join(self._find(self._base).fingerprints.values())
        self.jobs: list[StudyJob] = []
        for is_random in (False, True):
            self.jobs += [
                *self._probes(self._base, is_random),
                *self._by_layer(self._base, is_random),
            ]
        for model in tuned:
            self.jobs += [*self._probes(model), *self._by_layer(model)]
            self.jobs += [*self._comparisons(model), *self._locating(model)]

    def _find(self, options: ModelOptions, key: str = "model") -> Model:
        """Once for each model, so that its weights are hashed once."""
        name = repr(replace(options, label=None, max_length=None, template=None))
        if name not in self._found:
            self._found[name] = options.find(key)
        model = self._found[name]
        if model.chat_source is not self._chat_source:
            model = self._found[name] = replace(model, chat_source=self._chat_source)
        return model

    def _models(self) -> list[ModelOptions]:
        study, options_of = self.settings, self.loaders.options
        base, names = (
            series.one_model(study.base, options_of),
            series.names_in(study.tuned, "tuned"),
        )
        models = [base, *series.tuned_models(names, base, options_of, Notes())]
        labels = [model.label for model in models]
        return [replace(m, label=m.full_name) if labels.count(m.label) > 1 else m for m in models]

    def _distinct(self, models: Sequence[ModelOptions]) -> list[ModelOptions]:
        """A series may start with the base itself, or save one state twice."""
        found: dict[str, ModelOptions] = {}
        for model in models:
            if (first := found.setdefault(self._find(model).fingerprint, model)) is not model:
                if model.step is None:
                    raise ProbingError(
                        "Two of base and tuned have the same weights. Name each model once."
                    )
                messages.print(f"{model.label} has the weights of {first.label}, and is left out.")
        return list(found.values())

    def run(self, job: StudyJob) -> Run[Result]:
        return run(
            job.settings, self.loaders, lambda done: messages.print(summarize(done).headline)
        )

    def _probes(self, model: ModelOptions, is_random: bool = False) -> Iterator[StudyJob]:
        study, edge_tasks = self.settings, 0
        encoder = f"{model.label}" + ", random" * is_random
        for task in study.tasks:
            usual = self._probe(task, "")
            is_tree, is_convex = usual.task.is_tree, usual.convex_head is not None
            edge_tasks += not is_tree
            analyses = ["probe=layerwise"]
            if not is_tree:
                analyses = self._analyses(edge_tasks, model, is_random, is_convex)
            for analysis in analyses:
                probe = self._probe(
                    task,
                    analysis + " control=random_encoder" * is_random,
                    () if is_tree else study.edge_overrides,
                )
                own = _reaching(model, probe)
                for seed in study.seeds:
                    settings = replace(
                        probe, model=own, seed=seed, precision=study.precision, **self._shared()
                    )
                    yield StudyJob(encoder, f"{task} {analysis}", settings)

    def _analyses(
        self, rank: int, model: ModelOptions, is_random: bool, is_convex: bool
    ) -> list[str]:
        """Of the edge task of that rank. The first stores the others' layers."""
        study, is_trained = self.settings, not is_random
        whole = "probe=layerwise" if is_convex else "probe=mix"  # A convex head learns no mix.
        is_due = {
            whole: True,
            "probe=top": True,
            "probe=lexical": is_trained and model is self._base,
            "probe=layerwise": is_convex or rank <= study.layerwise_tasks,
            f"{whole} mdl={study.mdl_cuts}": is_trained and rank <= study.mdl_tasks,
            "probe=top control=random_labels": is_trained and rank <= study.control_tasks,
        }
        return [analysis for analysis in is_due if is_due[analysis]]

    def _probe(self, task: str, analysis: str, of_size: Sequence[str] = ()) -> TrainSettings:
        """Compose the settings of one probe on a task: a name, a file, or overrides."""
        data, is_file = self.settings.data, _is_file(task)
        task_words: Sequence[str] = ("task=custom", "data.train=.")
        if not is_file:
            task_words = series.words_of(task) if "=" in task else [f"task={task}"]
        given = (*self.settings.overrides, *task_words)
        for word in filter(_SET_BY_THE_STUDY.match, given):
            raise ProbingError(
                f"{word} would be ignored, since the study sets that for each job. Use the study's "
                "own key, or for a model: \"base='model.path=NAME model.revision=BRANCH'\"."
            )
        usual = [f"data.source={data.source}"]
        if not any(map(_DATA_SIZE.match, given)):
            if data.subsample is not None:
                usual.append(f"data.subsample={data.subsample}")
            elif data.limit is not None:
                usual.append(f"data.limit={data.limit}")
        probe = self._compose("config", (*usual, *of_size, *given, *analysis.split()))
        probe_data = replace(probe.data, train=task) if is_file else probe.data
        return replace(probe, data=_drawn_at_random(probe_data))

    def _comparisons(self, model: ModelOptions) -> Iterator[StudyJob]:
        study = self.settings
        usual = self._compose("similarity", ("other.path=.", f"pool={study.pool}"))
        for text in (
            ["sample"] * bool(study.texts) if study.data.source == "sample" else study.texts
        ):
            # A comparison reads plain text.
            base, other = replace(self._base, template=None), replace(model, template=None)
            settings = replace(usual, model=base, other=other, text=text, **self._shared())
            yield StudyJob(f"{model.label}", f"similarity text={text}", settings)

    def _by_layer(self, model: ModelOptions, is_random: bool = False) -> Iterator[StudyJob]:
        """A convex probe of each layer; and for a tuned model, the base's probes on it."""
        study, encoder = self.settings, f"{model.label}" + ", random" * is_random
        convex = self._compose("config", (f"head={study.convex_head}",))
        tasks = [task for task in study.tasks if not self._probe(task, "").task.is_tree]
        for task in tasks[: study.convex_tasks]:
            usual = self._probe(task, "control=random_encoder" * is_random)
            settings = replace(
                usual,
                model=_reaching(model, usual),
                head=(usual if usual.convex_head else convex).head,
                pooler=(usual if usual.convex_head else convex).pooler,
                probe=convex.probe,
                seed=study.seeds[0],
                precision=study.precision,
                **self._shared(),
            )
            if not usual.convex_head:  # It has been run with its own.
                yield StudyJob(encoder, f"{task} head={study.convex_head}", settings)
            if model is not self._base and not usual.data.folds:
                transfer = TransferOptions(models=[self._name_of(model)])
                settings = replace(settings, model=_reaching(self._base, usual), transfer=transfer)
                yield StudyJob(encoder, f"{task} transfer from the base", settings)

    def _locating(self, model: ModelOptions) -> Iterator[StudyJob]:
        study = self.settings
        if not study.locate_texts or any(x.is_edited or x.template for x in (model, self._base)):
            return
        usual = ["base=.", "tuned=.", f"data.source={study.data.source}"]
        if not any(map(_DATA_SIZE.match, study.locate_overrides)):
            usual.append(f"data.subsample={study.locate_texts}")
        own = self._compose("locate", (*usual, *study.locate_overrides))
        model = replace(model, max_length=model.max_length or own.model.max_length)
        base = self._name_of(self._base)
        data = _drawn_at_random(own.data)
        settings = replace(own, base=base, tuned=None, model=model, data=data, **self._shared())
        yield StudyJob(f"{model.label}", "locate", settings)

    def _name_of(self, model: ModelOptions) -> str:
        """For a key that takes a model by name. Ours stands for all of its options."""
        name = f"model.path={model.path} ({self._find(model).fingerprint[:12]})"
        self._named[name] = model
        return name

    def _shared(self) -> dict[str, Any]:
        return {key: getattr(self.settings, key) for key in _SHARED} | {"logger": self.logger}


def _is_file(task: str) -> bool:
    """A task's name has no dot or slash. A path may hold `=`, if it exists."""
    if "=" in task:
        return not re.match(r"[+~]*(task|data)\b[\w.]*=", task) and Path(task).expanduser().exists()
    return bool(re.search(r"[./\\]", task))


def _with_one_template(models: Sequence[ModelOptions]) -> list[ModelOptions]:
    """Give every model the template that any of them names, since only such runs compare."""
    named = {model.template for model in models if model.template}
    if len(named) > 1:
        raise ProbingError(
            "base and tuned name different values of model.template. Name one, for the base."
        )
    template = named.pop() if named else None
    return [replace(model, template=template) for model in models]


def _drawn_at_random(data: Options) -> Options:
    """Users' own files are often sorted by label, so a study never takes just their first rows."""
    if data.limit and (data.train or data.test):
        return replace(data, limit=None, subsample=data.limit)
    return data


def _reaching(model: ModelOptions, probe: TrainSettings) -> ModelOptions:
    """With the length that the study's overrides give, unless it has its own."""
    return replace(model, max_length=model.max_length or probe.model.max_length)

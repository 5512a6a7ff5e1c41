"""`repair` as an analysis: find its models and read its data, without importing torch."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from probing import fingerprints
from probing.analyses.analysis import Analysis, Inputs, Job, Loaders, SectionMaker
from probing.analyses.repair.data import SPLITS, RepairCorpora, load_corpora
from probing.analyses.repair.result import RepairResult, RepairSetup
from probing.analyses.repair.settings import RepairSettings
from probing.errors import ForbiddenOutput, Inapplicable, ProbingError
from probing.models import lineage
from probing.models.chat_source import with_one_chat_template
from probing.models.heads.options import LANGUAGE_MODELS, BehaviourOptions, head_of
from probing.models.model import Adapter, Model
from probing.runs import series
from probing.runs.result import Data, Panels, versions
from probing.runs.settings import ModelOptions
from probing.runs.tuned_setup import pair_fingerprints
from probing.terminal import Notes


class Repairing(Analysis):
    """Undoes as much of a tuning's forgetting as it can while keeping most of the gain."""

    kind = "repair"
    version = 2
    result = RepairResult
    panels = Panels(["repair_trade_off"], ["repairs"])

    def takes(self, settings: object) -> bool:
        return isinstance(settings, RepairSettings)

    def prepare(
        self, settings: RepairSettings, loaders: Loaders, notes: Notes
    ) -> Inputs[RepairSetup, RepairCorpora]:
        names = [settings.base, settings.model.path, *series.names_in(settings.tuned, "tuned")]
        require_outside(settings.output_dir, (Path(name) for name in names if name))
        base_options = series.base_for(settings.base, settings.model, loaders.options)
        base_options.refuse_edits("base")
        *earlier_options, tuned_options = _tuned_series(settings, loaders, notes)
        settings = replace(settings, tuned=None, model=tuned_options)
        base, tuned, *earlier = with_one_chat_template(
            loaders.model(base_options, "model"),
            [loaders.model(options, "model") for options in (tuned_options, *earlier_options)],
        )
        require_outside(settings.output_dir, _folders_of([base, tuned, *earlier]))

        head = head_of(tuned, settings.behaviour)
        if tuned.fingerprint != base.fingerprint:
            _require_repairable(tuned, base, head.name)
        history = lineage.read(tuned, notes)
        if history and history.base.weights != replace(base, dtype="auto").fingerprint:
            raise ProbingError(
                f"{tuned.name} was tuned from {history.base.path}, which is not {base.name}. "
                "Give the model that it was tuned from as base."
            )

        # `behaviour.head` describes the base too, but only if it names a language model.
        base_behaviour = settings.behaviour if head.name in LANGUAGE_MODELS else BehaviourOptions()
        base_head = head_of(base, base_behaviour)
        data = load_corpora(settings, head, base_head, loaders, notes)
        notes.say(f"Data: {data.task.corpus.origin.title}")
        model_fingerprints = pair_fingerprints(tuned, base) | {
            f"earlier_{number}": model.fingerprint for number, model in enumerate(earlier)
        }
        data_fingerprint = fingerprints.of_values(corpus.fingerprint for corpus in data.corpora)
        setup = RepairSetup(
            kind=self.kind,
            config=settings,
            fingerprints={"data": data_fingerprint, **model_fingerprints},
            versions=versions(self.version),
            lineage=history,
            base_model=base_options,
            base_lineage=lineage.read(base, notes),
            head=head,
            general_text=data.text.corpus.origin.title if data.text else None,
            earlier_steps=[options.step or 0 for options in earlier_options],
            data=_describe(data),
        )
        return Inputs(setup, data, [tuned.scalable(), base, *earlier], loaders.build, notes)

    def compute(self, inputs: Inputs[RepairSetup, RepairCorpora], job: Job) -> RepairResult:
        tuned, base, *_ = inputs.models
        if tuned.fingerprint == base.fingerprint:
            return job.result(RepairResult, "32", 0, verdict="same_weights")

        from probing.analyses.repair.run import compute

        return compute(inputs, job)

    @classmethod
    def sections(cls) -> Sequence[SectionMaker]:
        from probing.analyses.repair import report

        return [report.section]


def _tuned_series(settings: RepairSettings, loaders: Loaders, notes: Notes) -> list[ModelOptions]:
    """Return the options of a few earlier checkpoints, and last those of the model to repair."""
    models = series.each_tuned(
        settings.tuned, settings.model, settings.base, loaders.options, notes
    )
    last = series.model_named(settings.tuned, models) or models[-1]
    earlier = models[: models.index(last)]
    last.refuse_edits("tuned")
    trainings = {model.series for model in earlier}
    if len(series.names_in(settings.tuned, "tuned")) > 1 or len(trainings) > 1 or None in trainings:
        raise ProbingError(
            "tuned stands for several models, and a repair takes one. Give that one, or the folder "
            "of its training."
        )
    count = min(settings.checkpoints, len(earlier))
    places = [(len(earlier) + 1) * number // (count + 1) - 1 for number in range(1, count + 1)]
    return [*(earlier[place] for place in places), last]


def _require_repairable(tuned: Model, base: Model, head: str) -> None:
    """Refuse a model whose gain cannot be measured, and a base that an adapter is not on."""
    if head == "embedding":
        raise Inapplicable(
            f"{tuned.name} has no head, so what its tuning gained cannot be measured. Give a "
            "language model or a classifier, or name its head with behaviour.head."
        )
    if base.edits:
        raise Inapplicable(f"base={base.name} is an adapter. Merge it, and give the merged model.")
    if tuned.adapter and tuned.checkpoint.weights.digests != base.checkpoint.weights.digests:
        raise ProbingError(
            f"The adapter {tuned.name} is on the weights in {tuned.checkpoint.folder}, which are "
            f"not those of {base.name}. Give its own base, or put it on this one with model.base=."
        )


def _folders_of(models: Sequence[Model]) -> list[Path]:
    """Return the folders that hold the models' weights and adapters."""
    edits = [edit for model in models for edit in model.edits]
    adapters = [edit.folder for edit in edits if isinstance(edit, Adapter)]
    return [*(model.checkpoint.folder for model in models), *adapters]


def require_outside(output_dir: str, folders: Iterable[Path]) -> None:
    """Refuse an `output_dir` that would put files into one of the user's model folders."""
    runs = (Path(output_dir).expanduser() / "runs").resolve()
    for folder in folders:
        if folder.expanduser().is_dir() and runs.is_relative_to(folder.expanduser().resolve()):
            raise ForbiddenOutput(
                f"output_dir={output_dir} lies in the model's folder {folder}, and a repair never "
                "writes there. Choose an output_dir outside it."
            )


def _describe(data: RepairCorpora) -> Data:
    """Return what the record says of the task's rows. Any generated part marks the whole run."""
    origin = data.task.corpus.origin
    is_generated = any(corpus.origin.name == "sample" for corpus in data.corpora)
    return Data(
        corpus="sample" if is_generated else origin.name,
        description=origin.title,
        sentences={split: data.task.split_of.count(split) for split in SPLITS},
        units={split: data.task.units(split) for split in SPLITS},
    )

"""Fine-tuning as an analysis."""

from collections.abc import Sequence

from probing import fingerprints
from probing.analyses.analysis import Analysis, Inputs, Job, Loaders, SectionMaker
from probing.analyses.finetune.result import DownstreamSplits, FinetuneResult, FinetuneSetup
from probing.analyses.finetune.settings import FinetuneSettings
from probing.data.corpus import Corpus
from probing.data.finetuning_corpus import load_finetuning_corpus
from probing.errors import ProbingError
from probing.models import lineage
from probing.models.chat_source import chat_fingerprints
from probing.models.heads.options import PARSER_FILE
from probing.models.model import Model
from probing.runs.result import Panels, versions
from probing.terminal import Notes


class Finetuning(Analysis):
    """Tunes a model on MNLI, SQuAD or parsing, or scores a tuned one."""

    kind, version, result = "finetune", 2, FinetuneResult
    panels = Panels(["ablations"])

    def takes(self, settings: object) -> bool:
        return isinstance(settings, FinetuneSettings)

    def prepare(
        self, settings: FinetuneSettings, loaders: Loaders, notes: Notes
    ) -> Inputs[FinetuneSetup, Corpus]:
        # Only scoring needs the model first, to keep clear of what it was trained on.
        model = loaders.model(settings.model, "model") if settings.eval_only else None
        history = lineage.read(model, notes) if model else None
        task = settings.downstream
        corpus = load_finetuning_corpus(
            task.name, settings.data, notes, task.columns, settings.eval_only, history
        )
        source = corpus.origin
        splits = {name: split.examples for name, split in corpus.splits.items()}
        notes.say(f"Data: {source.title}")
        model = model or loaders.model(settings.model, "model")
        sizes = targets = {name: len(items) for name, items in splits.items()}
        if is_parser := settings.downstream.name == "dep":
            targets = {name: sum(len(x.words) for x in items) for name, items in splits.items()}
        head = {"head": _parser_fingerprint(model)} if is_parser and settings.eval_only else {}
        setup = FinetuneSetup(
            kind=self.kind,
            config=settings,
            fingerprints={"data": corpus.fingerprint, **model.fingerprints, **head}
            | chat_fingerprints(model),
            versions=versions(self.version),
            data=DownstreamSplits(
                corpus=source.name,
                description=source.title,
                is_part=source.is_part,
                sentences=sizes,
                units={name: split.units for name, split in corpus.splits.items()},
                targets=targets,
            ),
        )
        return Inputs(setup, corpus, [model], loaders.build, notes)

    def compute(self, inputs: Inputs[FinetuneSetup, Corpus], job: Job) -> FinetuneResult:
        from probing.analyses.finetune.run import compute

        return compute(inputs, job)

    @classmethod
    def sections(cls) -> Sequence[SectionMaker]:
        from probing.analyses.finetune.report import section

        return [section]


def _parser_fingerprint(model: Model) -> str:
    if not (head := model.checkpoint.folder / PARSER_FILE).is_file():
        raise ProbingError(
            f"{model.name} has no {PARSER_FILE}, so it is no parser. "
            "Give a model that downstream=dep made, or leave out eval_only."
        )
    return fingerprints.of_file(head)

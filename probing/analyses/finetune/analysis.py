"""Fine-tuning as an analysis: read its data and find its model, without importing torch."""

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

    kind = "finetune"
    version = 2
    result = FinetuneResult
    panels = Panels(["ablations"])

    def takes(self, settings: object) -> bool:
        return isinstance(settings, FinetuneSettings)

    def prepare(
        self, settings: FinetuneSettings, loaders: Loaders, notes: Notes
    ) -> Inputs[FinetuneSetup, Corpus]:
        downstream = settings.downstream
        # Only scoring needs the model first, to keep clear of what it was trained on.
        model = loaders.model(settings.model, "model") if settings.eval_only else None
        history = lineage.read(model, notes) if model else None
        corpus = load_finetuning_corpus(
            downstream.name, settings.data, notes, downstream.columns, settings.eval_only, history
        )
        notes.say(f"Data: {corpus.origin.title}")
        model = model or loaders.model(settings.model, "model")

        contents = {"data": corpus.fingerprint, **model.fingerprints}
        if downstream.name == "dep" and settings.eval_only:
            contents["head"] = _parser_fingerprint(model)
        setup = FinetuneSetup(
            kind=self.kind,
            config=settings,
            fingerprints=contents | chat_fingerprints(model),
            versions=versions(self.version),
            data=_describe_splits(corpus, downstream.name),
        )
        return Inputs(setup, corpus, [model], loaders.build, notes)

    def compute(self, inputs: Inputs[FinetuneSetup, Corpus], job: Job) -> FinetuneResult:
        from probing.analyses.finetune.run import compute

        return compute(inputs, job)

    @classmethod
    def sections(cls) -> Sequence[SectionMaker]:
        from probing.analyses.finetune.report import section

        return [section]


def _describe_splits(corpus: Corpus, task_name: str) -> DownstreamSplits:
    """Count each split's examples, units and targets. A parser has a target for each word."""
    sentences, targets = {}, {}
    for name, split in corpus.splits.items():
        sentences[name] = targets[name] = len(split.examples)
        if task_name == "dep":
            targets[name] = sum(len(example.words) for example in split.examples)
    return DownstreamSplits(
        corpus=corpus.origin.name,
        description=corpus.origin.title,
        is_part=corpus.origin.is_part,
        sentences=sentences,
        units={name: split.units for name, split in corpus.splits.items()},
        targets=targets,
    )


def _parser_fingerprint(model: Model) -> str:
    """Return the fingerprint of a parser's head, which lies in a file of its own."""
    file = model.checkpoint.folder / PARSER_FILE
    if not file.is_file():
        raise ProbingError(
            f"{model.name} has no {PARSER_FILE}, so it is no parser. "
            "Give a model that downstream=dep made, or leave out eval_only."
        )
    return fingerprints.of_file(file)

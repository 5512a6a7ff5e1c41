"""Set up a downstream task: choose its head and its labels, and encode its splits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from torch import nn

from probing.analyses.finetune.base_model import BaseModel
from probing.analyses.finetune.settings import DownstreamOptions, FinetuneSettings
from probing.data import limits
from probing.data.corpus import Corpus
from probing.data.example import Example
from probing.errors import ProbingError, quoted
from probing.models.architecture import describe
from probing.models.heads.answerer import Answerer
from probing.models.heads.classifier import Classifier
from probing.models.heads.head import Encoded, TrainableHead, note_unseen_labels
from probing.models.heads.inputs import InputFormat, choose_pad_id
from probing.models.heads.labels import output_names, spelled_as
from probing.models.heads.parser import Parser, relations_of
from probing.models.model import Model
from probing.store.encoder_choice import EncoderChoice
from probing.terminal import Notes

Splits = Mapping[str, Sequence[Example]]


@dataclass(frozen=True)
class DownstreamTask:
    """A head, the model to put it on, and the encoded data.

    It holds no weights, so it can be sent to each process of a run.
    """

    name: str
    head: TrainableHead[Any]
    base: BaseModel
    train: Sequence[Encoded]
    held_out: dict[str, Sequence[Encoded]]
    """The splits that are scored."""

    def load_model(self) -> nn.Module:
        """Load the checkpoint with this task's head. A new head is drawn from torch's seed."""
        head = self.head
        transformer = self.base.load(head.model_class, head.inputs.pad_id, **head.config_changes())
        return head.complete(transformer)


def prepare_task(
    settings: FinetuneSettings, model: Model, corpus: Corpus, notes: Notes
) -> DownstreamTask:
    """Turn the corpus into the model's inputs. No weights are loaded yet."""
    if model.edits:  # The settings have refused every edit but an adapter.
        raise ProbingError(f"{model.name} is an adapter. Merge it with peft, and give the result.")
    base = BaseModel(model.checkpoint, settings.freeze, settings.truncate, settings.eval_only)
    inputs = _input_format(settings, model, base, notes)
    splits = {name: split.examples for name, split in corpus.splits.items()}

    options = settings.downstream
    head: TrainableHead[Any]
    if options.name == "mnli":
        head = _classifier(inputs, splits, options, base, notes)
    elif options.name == "squad":
        head = Answerer(
            inputs, options.stride, options.max_question_length, options.max_answer_length
        )
    else:
        head = _parser(inputs, splits, base)

    encoded: dict[str, Sequence[Any]] = {
        name: head.encode(examples, notes, name) for name, examples in splits.items()
    }
    if settings.eval_only:  # A model that is trained here learns to read beside any padding.
        head.choose_padding(base.config(), [item for split in encoded.values() for item in split])
    train = head.training_examples(encoded.pop("train", ()))
    return DownstreamTask(options.name, head, base, train, encoded)


def _input_format(
    settings: FinetuneSettings, model: Model, base: BaseModel, notes: Notes
) -> InputFormat:
    """Load the tokenizer, with inputs as long as `downstream.max_length` and the model allow."""
    aligner = EncoderChoice(model, notes=notes).aligner(settings.model.max_length)
    max_length = settings.downstream.max_length or aligner.max_length
    if max_length > aligner.max_length:
        message = f"the model reads at most {aligner.max_length} tokens, not {max_length}."
        notes.add("max_length", message)
    return InputFormat(
        aligner.reaching(max_length),
        vocabulary_size=describe(model.checkpoint).vocabulary,
        pad_id=choose_pad_id(base.config(), aligner.tokenizer),
        length_advice="downstream.max_length sets the limit.",
    )


def _parser(inputs: InputFormat, splits: Splits, base: BaseModel) -> Parser:
    """Return the checkpoint's own parser if it is only scored, or else a new one to train."""
    if base.eval_only:
        return Parser.from_checkpoint(inputs, base.checkpoint.folder)
    trees = splits["train"]
    relations = sorted({relation for tree in trees for relation in relations_of(tree)})
    return Parser(inputs, relations, mean_sentence_length=fmean(len(tree.words) for tree in trees))


def _classifier(
    inputs: InputFormat, splits: Splits, options: DownstreamOptions, base: BaseModel, notes: Notes
) -> Classifier:
    """Check that the model can classify these texts, and return the head for their labels."""
    text_counts = {len(example.texts) for examples in splits.values() for example in examples}
    if len(text_counts) > 1:
        raise ProbingError("Some files have one text and some two. Give all the same columns.")
    if getattr(base.config(), "summary_type", None) == "last":
        raise ProbingError(
            "This model's classifier reads the last position, which is padding here. "
            "Use another model."
        )
    if text_counts == {2} and not inputs.aligner.pairs.middle:
        notes.add("no_separator", "this tokenizer puts nothing between the texts of a pair.")

    gold = {name: [example.label for example in examples] for name, examples in splits.items()}
    needed = set(gold["train"]) if "train" in gold else set().union(*gold.values())
    labels = _choose_labels(needed, options, base)
    for name, split_labels in gold.items():
        note_unseen_labels(split_labels, labels, name, notes)
    return Classifier(inputs, labels, by_word=True)


def _choose_labels(needed: set[str], options: DownstreamOptions, base: BaseModel) -> list[str]:
    """Return the classifier's outputs in order, which must cover the `needed` labels.

    The order is that of `downstream.labels`, or else the checkpoint's if it has these labels, or
    else alphabetical.
    """
    if options.labels and not base.eval_only:
        outputs = options.labels
    else:
        outputs = output_names(base.config(), options.labels, "downstream.labels")
    labels = spelled_as(outputs, needed)

    are_outputs_fixed = base.eval_only or bool(options.labels)
    if are_outputs_fixed and not needed <= set(labels):
        raise ProbingError(
            f"The data has the labels {quoted(sorted(needed), 120)}, but the model's "
            f"outputs are {quoted(outputs, 120)}. Name each output, in the model's order, "
            "as in 'downstream.labels=[entailment,neutral,contradiction]'."
        )
    if not are_outputs_fixed and needed != set(labels):
        labels = sorted(needed)

    if not 2 <= len(labels) <= limits.LABELS:
        raise ProbingError(
            f"The data has {len(labels):,} different labels, where 2 to {limits.LABELS:,} can "
            "be learned. Check the label column; downstream.columns.label names another."
        )
    if {"-1", "0", "1", "2"} <= set(labels) and not are_outputs_fixed:
        raise ProbingError(
            "The label -1 stands beside 0, 1 and 2, where it usually marks a row without a "
            "label. To leave such rows out, set 'downstream.columns.missing_labels=[-1]'. To "
            f"learn it as a class, set 'downstream.labels=[{','.join(labels)}]'."
        )
    return labels

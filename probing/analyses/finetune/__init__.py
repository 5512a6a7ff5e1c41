"""Fine-tune a model as a classifier, a question answerer or a parser."""

from probing.analyses.registration import Command, Registration

REGISTRATION = Registration(
    analysis="probing.analyses.finetune.analysis.Finetuning",
    command=Command(
        "finetune",
        "fine-tune a model on MNLI, SQuAD or parsing, or score one",
        settings="probing.analyses.finetune.settings.FinetuneSettings",
        has_module=True,
    ),
    example="data=sample data.limit=8 training.epochs=1",
)

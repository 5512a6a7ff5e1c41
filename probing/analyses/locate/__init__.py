"""Find the blocks that carry what fine-tuning changed."""

from probing.analyses.registration import Command, Registration

REGISTRATION = Registration(
    analysis="probing.analyses.locate.analysis.Locating",
    command=Command(
        "locate",
        "find the blocks that carry a tuned model's new behaviour",
        settings="probing.analyses.locate.settings.LocateSettings",
        required=("base=.", "model.path=."),
        has_module=True,
    ),
    example="base=${model.path} text=sample data.limit=5",
)

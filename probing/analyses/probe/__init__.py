"""What edge probes and tree probes share, including their command."""

from probing.analyses.registration import Command

TRAIN_COMMAND = Command(
    "train",
    "train a probe on a frozen model, and score it",
    settings="probing.analyses.probe.settings.TrainSettings",
    config="config",
    has_module=True,
)

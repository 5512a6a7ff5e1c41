"""Edge probes, with their codelength and their control task."""

from probing.analyses.probe import TRAIN_COMMAND
from probing.analyses.registration import Registration

REGISTRATION = Registration(
    analysis="probing.analyses.edge.analysis.EdgeProbing",
    command=TRAIN_COMMAND,
    example="task=pos probe=cumulative mdl.sizes=[5] data=sample data.limit=20 recipe.max_steps=4",
)

"""Structural probes, which read a dependency tree's distances or depths."""

from probing.analyses.probe import TRAIN_COMMAND
from probing.analyses.registration import Registration

REGISTRATION = Registration(
    analysis="probing.analyses.tree.analysis.TreeProbing",
    command=TRAIN_COMMAND,
    example="task=tree_distance probe=cumulative data=sample data.limit=20 recipe.max_steps=4",
)

"""The classes from which users build their own analysis. docs/python.md gives their interface."""

from probing.analyses.custom.analysis import CustomAnalysis
from probing.analyses.custom.job import CustomJob
from probing.analyses.custom.result import CustomResult
from probing.runs.scores import Score

__all__ = ["CustomAnalysis", "CustomJob", "CustomResult", "Score"]

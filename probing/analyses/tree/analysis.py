"""The structural probes (Hewitt and Manning 2019) as an analysis.

Modules that need torch are imported inside the methods, so that a finished run is found quickly.
"""

from probing.analyses.analysis import Forecast, Inputs, Job, Loaders
from probing.analyses.probe.analysis import ProbeAnalysis, prepare_probe
from probing.analyses.probe.settings import TrainSettings
from probing.analyses.tree.result import TreeResult, TreeSetup
from probing.data.corpus import Corpus
from probing.runs.result import Panels
from probing.terminal import Notes


class TreeProbing(ProbeAnalysis):
    """Finds a linear map under which distances or norms match those in the dependency tree."""

    kind = "tree"
    version = 4
    result = TreeResult
    panels = Panels(["tree_curves"], bars=["test/uuas", "test/root_accuracy"])

    def takes(self, settings: object) -> bool:
        return isinstance(settings, TrainSettings) and settings.task.is_tree

    def prepare(
        self, settings: TrainSettings, loaders: Loaders, notes: Notes
    ) -> Inputs[TreeSetup, Corpus]:
        return prepare_probe(self, TreeSetup, settings, loaders, notes)

    def forecast(self, inputs: Inputs[TreeSetup, Corpus]) -> Forecast:
        from probing.analyses.tree.preview import estimate_run

        return estimate_run(inputs).forecast

    def preview(self, inputs: Inputs[TreeSetup, Corpus]) -> None:
        from probing.analyses.tree.preview import print_preview

        print_preview(inputs)

    def compute(self, inputs: Inputs[TreeSetup, Corpus], job: Job) -> TreeResult:
        from probing.analyses.tree.run import compute

        return compute(inputs, job)

"""What per-layer probes and MDL cost, on BERT-base with the features stored."""

from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from tempfile import TemporaryDirectory

from benchmarks.timing import print_ratio, settings_of
from probing.cli.composing import build
from probing.runs.edge.fitting import Fitter
from probing.runs.edge.plan import EdgePlan
from probing.runs.inputs import RunInputs
from probing.runs.train import train


def layers(repeats: int) -> None:
    """Training alone: 13 whole runs would also start and read the corpus 13 times."""
    budget = ("task=dependencies", "data=open", "data.limit=200", "recipe.max_steps=40")
    inputs = RunInputs.find(settings_of("config", *budget, "probe=layerwise"), build)
    probes = [replace(inputs.settings.probe, mode="layer", layer=layer) for layer in range(13)]
    alone = [replace(inputs, settings=replace(inputs.settings, probe=probe)) for probe in probes]
    with ExitStack() as opened:
        plans = map(EdgePlan, [inputs, *alone])
        together, *apart = (Fitter(p, opened.enter_context(p.open_features())) for p in plans)

        def fit(*fitters: Fitter) -> None:
            for fitter in fitters:
                fitter.fit(fitter.plan.tables["train"], fitter.plan.tables["dev"], "Training")

        title = "13 layers side by side, against one after another"
        print_ratio(title, partial(fit, together), partial(fit, *apart), repeats)


def mdl(repeats: int) -> None:
    with TemporaryDirectory() as outputs:
        run = ("task=relations", "probe=top", "data=open", "force=true", f"output_dir='{outputs}'")
        plain, coded, filling = (
            partial(train, settings_of("config", *run, option), build)
            for option in ("mdl=none", "mdl=voita", "recipe.max_steps=1")
        )
        filling()
        print_ratio("mdl=voita, against a plain run", coded, plain, repeats)

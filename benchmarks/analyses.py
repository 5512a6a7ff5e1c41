"""What per-layer probes and MDL cost, on BERT-base with the features stored."""

from contextlib import ExitStack
from functools import partial
from tempfile import TemporaryDirectory

from benchmarks.timing import inputs_of, print_ratio, run, settings_of
from probing.analyses.edge.plan import EdgePlan
from probing.store.features import Features


def layers(repeats: int) -> None:
    """Training alone: 13 whole runs would also start and read the corpus 13 times."""
    budget = ("task=dependencies", "data=open", "data.limit=200", "recipe.max_steps=40")
    modes = [["probe=layerwise"], *(["probe=layer", f"probe.layer={n}"] for n in range(13))]
    with ExitStack() as opened:
        plans = [EdgePlan(inputs_of(settings_of("config", *budget, *mode))) for mode in modes]
        together, *apart = ((plan, opened.enter_context(plan.open_features())) for plan in plans)

        def fit(*ready: tuple[EdgePlan, Features]) -> None:
            for plan, features in ready:
                plan.fit(features, plan.tables["train"], plan.tables["dev"], "Training")

        title = "13 layers side by side, against one after another"
        print_ratio(title, partial(fit, together), partial(fit, *apart), repeats)


def mdl(repeats: int) -> None:
    with TemporaryDirectory() as outputs:
        usual = (
            "task=relations",
            "probe=top",
            "data=open",
            "force=true",
            f"output_dir='{outputs}'",
        )
        plain, coded, filling = (
            partial(run, settings_of("config", *usual, option))
            for option in ("mdl=none", "mdl=voita", "recipe.max_steps=1")
        )
        filling()
        print_ratio("mdl=voita, against a plain run", coded, plain, repeats)

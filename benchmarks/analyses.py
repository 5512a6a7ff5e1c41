"""What per-layer probes and MDL cost, on BERT-base with the features stored."""

from contextlib import ExitStack
from functools import partial
from tempfile import TemporaryDirectory

from benchmarks.baselines import task_and_probe
from benchmarks.timing import print_ratio, run, settings_of


def layers(repeats: int) -> None:
    """Training alone: 13 whole runs would also start and read the corpus 13 times."""
    budget = ("task=dependencies", "data=open", "data.limit=200", "recipe.max_steps=40")
    modes = [["probe=layerwise"], *(["probe=layer", f"probe.layer={n}"] for n in range(13))]
    with ExitStack() as opened:
        fits = []
        for mode in modes:
            task, probe = task_and_probe(*budget, *mode)
            data = opened.enter_context(task.open_datasets())
            fits.append(partial(probe.fit, data["train"], data["dev"]))
        together, *apart = fits

        def one_after_another() -> None:
            for fit in apart:
                fit()

        title = "13 layers side by side, against one after another"
        print_ratio(title, together, one_after_another, repeats)


def mdl(repeats: int) -> None:
    """Time a run with the online code against a plain run, both on stored activations."""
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

"""What reverting blocks and fitting erasers cost."""

import re
import time
from copy import deepcopy
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer

from benchmarks.baselines import one_pass
from benchmarks.processes import memory_gb
from benchmarks.timing import SST_2, inputs_of, print_ratio, run, settings_of
from probing.analyses.intervene import targets
from probing.analyses.intervene.edits import Fitter
from probing.analyses.locate.result import sweeps_of
from probing.analyses.probe.source import ModelSource
from probing.models.loading import quiet_transformers

_BATCH = 16


def locate(repeats: int) -> None:
    """Both sides load their models, and run in float32 on the same sentences."""
    models = ("base=distilbert", f"tuned={SST_2}")
    settings = settings_of("locate", *models, "text=ewt", "data.subsample=200", "force=true")
    inputs = inputs_of(settings)
    texts = sorted((item.texts[0] for item in inputs.corpus.test.examples), key=len)

    def whole_run() -> None:
        with TemporaryDirectory() as settings.output_dir:
            run(settings)

    def each_from_the_start() -> None:
        with quiet_transformers():
            tuned, base = (model.checkpoint.folder for model in inputs.models)
            _graft_and_run(tuned, base, texts)

    title = "a whole locate, against running each edited model from the start"
    print_ratio(title, whole_run, each_from_the_start, repeats)


@torch.no_grad()
def _graft_and_run(tuned: Path, base: Path, texts: list[str]) -> None:
    """Run every sweep of reverted blocks the plain way, by loading a state dict for each."""
    model: Any = AutoModelForSequenceClassification.from_pretrained(tuned)
    tokenizer: Any = AutoTokenizer.from_pretrained(tuned)
    tuned_state, base_state = (
        deepcopy(model.base_model.state_dict()),
        AutoModel.from_pretrained(base).state_dict(),
    )
    batches = [
        tokenizer(texts[first : first + _BATCH], padding=True, return_tensors="pt")
        for first in range(0, len(texts), _BATCH)
    ]
    block_of = {
        key: int(x[1]) + 1 if (x := re.search(r"\.(\d+)\.", key)) else 0 for key in tuned_state
    }
    sweeps = sweeps_of(max(block_of.values())).values()
    for blocks in {(), *(blocks for sweep in sweeps for blocks in sweep)}:
        state = {
            key: (base_state if block_of[key] in blocks else tuned_state)[key]
            for key in tuned_state
        }
        model.base_model.load_state_dict(state)
        for batch in batches:
            model(batch["input_ids"], batch["attention_mask"])


def erasers(repeats: int) -> None:
    """UPOS at the 13 layers of BERT-base, with their controls, from reading EWT on. Once."""
    settings = settings_of("intervene", "task=pos", "task.column=upos", "data=open", "trainer=cpu")
    baseline, seconds, peak = one_pass(), 0.0, 0.0
    for is_stored in (False, True):
        start, paused = time.perf_counter(), 0.0
        inputs = inputs_of(settings)
        source, corpus = (
            ModelSource(settings, inputs.models[0], inputs.notes),
            inputs.corpus.labelled,
        )
        placed = targets.choose_targets(settings, corpus, source, inputs.setup.head.name)
        fitter = Fitter(settings.intervention, placed, corpus.multi_label, settings.seed)
        with source.open(range(source.blocks + 1)) as features:
            for layer in features.layers if is_stored else ():
                list(fitter.erasers(fitter.moments(features, layer), layer))
                peak, stopped = max(peak, memory_gb("self")), time.perf_counter()
                baseline.time_a_slice()
                paused += time.perf_counter() - stopped
        seconds = time.perf_counter() - start - paused
    print(f"fitting 13 layers' erasers: {baseline.against(seconds)}; peak {peak:.2f} GB")

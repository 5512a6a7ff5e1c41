"""What a fine-tuning step of BERT-base costs, against a plain loop on the same batches."""

import time
from collections.abc import Callable
from typing import Any

import pytorch_lightning as pl
import torch

from benchmarks.timing import inputs_of, ratio_line, settings_of
from probing.analyses.finetune.datamodule import DownstreamDataModule, WeightedBatch
from probing.analyses.finetune.module import DownstreamModule
from probing.analyses.finetune.task import prepare_task
from probing.lightning import quiet_trainer

_STEPS_IN_A_REPEAT = 5


def steps(repeats: int) -> None:
    """Time the fine-tuning steps of each downstream task against a plain PyTorch loop."""
    for name in ("mnli", "squad", "dep"):
        _steps_of(name, repeats * _STEPS_IN_A_REPEAT)


class _InTurn(pl.Callback):
    """Follows each of our steps with a plain one, so that a drift in speed falls on both."""

    def __init__(self, plain_step: Callable[[Any], None]) -> None:
        self._plain_step, self._resumed = plain_step, 0.0
        self.ours: list[float] = []
        self.plain: list[float] = []

    def on_train_batch_end(self, _: Any, __: Any, ___: Any, batch: Any, *____: Any) -> None:
        paused = time.perf_counter()
        self.ours.append(paused - self._resumed)
        self._plain_step(batch)
        self._resumed = time.perf_counter()
        self.plain.append(self._resumed - paused)


def _steps_of(name: str, count: int) -> None:
    """Time `count` steps of one downstream task, in turn with a plain loop's, and print both."""
    budget = (
        "precision=32",
        "data=open",
        "data.limit=500",
        f"training.max_steps={count + 1}",
        "training.batch_size=8",
    )
    settings = settings_of("finetune", f"downstream={name}", *budget)
    inputs = inputs_of(settings)
    task = prepare_task(settings, inputs.models[0], inputs.corpus, inputs.notes)
    data = DownstreamDataModule(task, settings.training, settings.seed)
    module = DownstreamModule(task, data, settings.training, lambda point: None)
    model = task.load_model().train()
    optimizer = torch.optim.AdamW(model.parameters(), 3e-5, fused=True)

    def plain_step(step: WeightedBatch) -> None:
        batch = step.batch
        if name == "mnli":
            loss = model(**batch.inputs, labels=batch.tensors["gold"]).loss
        elif name == "squad":
            starts, ends = batch.tensors["gold"].T
            loss = model(**batch.inputs, start_positions=starts, end_positions=ends).loss
        else:  # transformers has no parser.
            loss = task.head.loss(task.head.forward(model, batch), batch)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()

    timed = _InTurn(plain_step)
    options = {"max_epochs": 1, "limit_val_batches": 0, "callbacks": [timed]}
    with quiet_trainer(torch.device("cpu"), **options) as trainer:
        trainer.fit(module, datamodule=data)
    # The first steps allocate the optimisers' state.
    print(ratio_line(f"a {name} step, against a plain loop", timed.ours[1:], timed.plain[1:]))

"""What a fine-tuning step of BERT-base costs, against a plain loop on the same batches."""

import torch

from benchmarks.timing import print_ratio, settings_of
from probing.downstream.corpus import Loader
from probing.downstream.datamodule import DownstreamDataModule
from probing.downstream.module import DownstreamModule
from probing.lightning import quiet_trainer
from probing.runs.finetune.finetune import FinetuneInputs
from probing.runs.finetune.run import prepare_task
from probing.terminal import Notes

_STEPS = 3


def steps(repeats: int) -> None:
    for name in ("mnli", "squad", "dep"):
        _steps_of(name, repeats)


def _steps_of(name: str, repeats: int) -> None:
    budget = (
        "precision=32",
        "data=open",
        "data.limit=500",
        f"training.max_steps={_STEPS}",
        "training.batch_size=8",
    )
    settings, notes = settings_of("finetune", f"downstream={name}", *budget), Notes(silent=True)
    corpus = Loader(settings.downstream, settings.data, notes).load()
    task = prepare_task(FinetuneInputs(settings, corpus, settings.model.find(), notes))
    data = DownstreamDataModule(task, settings.training, settings.seed)
    module = DownstreamModule(task, data, settings.training, lambda point: None)
    units = [[task.units["train"][n] for n in step] for step in data.steps_of(0)[:_STEPS]]
    batches, model = list(map(task.collate, units)), task.load_model().train()
    optimizer = torch.optim.AdamW(model.parameters(), 3e-5, fused=True)

    def ours() -> None:
        module.steps_done = 0
        with quiet_trainer(torch.device("cpu"), max_epochs=1, limit_val_batches=0) as trainer:
            trainer.fit(module, datamodule=data)

    def plain() -> None:
        for batch in batches:
            if name == "mnli":
                loss = model(**batch["inputs"], labels=batch["gold"]).loss
            elif name == "squad":
                starts, ends = batch["gold"].T
                loss = model(**batch["inputs"], start_positions=starts, end_positions=ends).loss
            else:  # transformers has no parser.
                loss = task.loss(model, batch)
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()

    ours()  # The first steps allocate the optimisers' state.
    plain()
    print_ratio(f"{name} steps, against a plain loop", ours, plain, repeats)

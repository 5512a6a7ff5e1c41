"""The Lightning Trainer as probes and fine-tuning both use it."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.plugins.environments import LightningEnvironment


@contextmanager
def quiet_trainer(device: torch.device, **options: Any) -> Iterator[pl.Trainer]:
    """Its advice (workers, loggers, eval mode of a frozen encoder) does not apply here."""
    loggers = [logging.getLogger(name) for name in ("pytorch_lightning", "lightning_fabric")]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
            yield pl.Trainer(
                accelerator=device.type,
                inference_mode=False,
                num_sanity_val_steps=0,
                deterministic="warn" if device.type == "cuda" else None,
                # Snapshots, curves and progress are our own: Lightning's checkpoints are pickles.
                enable_checkpointing=False,
                logger=False,
                enable_progress_bar=False,
                enable_model_summary=False,
                # A run starts its own processes, also inside a Slurm or MPI job.
                plugins=[LightningEnvironment()],
                # In a Slurm job, Lightning would unpickle any hpc_ckpt file that lies there.
                default_root_dir=Path(__file__).parent,
                **options,
            )
    except SystemExit as stop:
        # Lightning turns Ctrl-C and SIGTERM into exits, one of them with code 0.
        raise KeyboardInterrupt from stop
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


def seed_generators(seed: int, device: torch.device) -> None:
    """torch.manual_seed visits every backend, which is too slow for each step."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)

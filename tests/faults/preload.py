"""The start-up work that the fork server does once, so that no test's process repeats it."""

import gc
import importlib
import pkgutil

import pytest  # noqa: F401
import torch.profiler  # noqa: F401
import transformers
from hydra._internal.hydra import Hydra

import probing
from probing.cli.composing import compose_settings

for module in pkgutil.walk_packages(probing.__path__, "probing."):
    if not module.name.endswith(".workspace"):  # That one is slow, and only the dashboard needs it.
        importlib.import_module(module.name)
for name in ("AutoModel", "AutoTokenizer", "BertModel", "BertTokenizer"):
    getattr(transformers, name)  # transformers imports each on first use.
compose_settings("config", ["seed=0"])  # Hydra finds its plugins, and builds its parser.

# Hydra composes a config once more only to see whether it asks for a sweep. None here does.
Hydra.get_mode = lambda *_, **__: None
gc.freeze()

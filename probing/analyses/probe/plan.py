"""All that can be worked out, and found wrong, before the encoder's weights are loaded."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import AbstractContextManager
from copy import deepcopy
from dataclasses import replace
from typing import Generic, TypeVar

import torch

from probing.analyses.analysis import Inputs
from probing.analyses.probe.result import ProbeSetup
from probing.analyses.probe.source import source_of
from probing.data.corpus import Corpus
from probing.data.datamodule import ProbeDataModule, Table
from probing.models.hardware import torch_settings
from probing.probes.module import Fitting, OnCheck
from probing.probes.options import ProbeOptions
from probing.probes.standardize import Standardizer
from probing.probes.training import Schedule, batching_of, time_steps
from probing.probes.views import ProbeNetwork, View, make_views
from probing.store.features import Features

S = TypeVar("S", bound=ProbeSetup)
T = TypeVar("T", bound=Table)
P = TypeVar("P", bound=ProbeNetwork)

_USUAL_CHECKS = 13  # With the patience, the middle of the 8 to 29 that the built-in tasks take.


class Plan(ABC, Generic[S, T, P]):
    """The source of the vectors, the targets on them, and how probes are made and fed."""

    def __init__(self, inputs: Inputs[S, Corpus]) -> None:
        self.setup, self.corpus, self.notes = inputs.setup, inputs.corpus, inputs.notes
        self.settings, self.build = inputs.setup.config, inputs.build
        self.source = source_of(self.settings, inputs.models, inputs.notes)
        self.views = make_views(self.settings.probe, self.source.blocks)
        self.layers = list(dict.fromkeys(layer for view in self.views for layer in view.layers))
        self.tables = self._place()
        self.source.reads_up_to(max(self.layers))

    @abstractmethod
    def _place(self) -> dict[str, T]:
        """Each split's targets, on the source's pieces."""

    @abstractmethod
    def _new_probe(self, view: View, widths: Mapping[int, int]) -> P: ...

    @property
    @abstractmethod
    def shape(self) -> str:
        """Of a target, in words."""

    @abstractmethod
    def print_baseline(self) -> None:
        """For `probing.check`."""

    @property
    def trainings(self) -> float:
        """How many times the run goes over the cost of one training."""
        return 1 + len(self.corpus.folds)

    def training_cost(self, device: torch.device) -> tuple[float, float]:
        """Roughly, the seconds on that device, and the passes over the data."""
        data, recipe, usual = self.data(), self.settings.recipe, self.settings.usual_gain
        batches, schedule = data.training_batches, self.schedule(data)
        # Gains fall about as the square of the checks so far, so a higher bar is missed sooner.
        checks = _USUAL_CHECKS * min(1.0, (usual / (recipe.min_gain or usual)) ** 0.5)
        steps = min(schedule.max_steps, schedule.check_every * round(checks + recipe.patience))
        probes, trained = self.new_probes(), steps * self.trainings
        step, target = time_steps(probes[len(probes) // 2], batches, self.source.width, device)
        checked = trained / schedule.check_every * len(data.dev.placed)
        return len(probes) * (trained * step + checked * target), trained / batches.steps_per_epoch

    @property
    def normalize(self) -> bool:
        given = self.settings.probe.normalize
        return not self.source.layers_share_a_scale if given is None else given

    def new_probes(self, widths: Mapping[int, int] | None = None) -> list[P]:
        settings = self.settings
        widths = widths or dict.fromkeys(self.layers, self.source.width)
        probes = []
        for view in deepcopy(self.views):
            torch.default_generator.manual_seed(settings.seed)  # As if it were the only one.
            probes.append(self._new_probe(view, widths))
        return probes

    def data(self, train: T | None = None, dev: T | None = None) -> ProbeDataModule[T]:
        """The whole splits, unless parts are given."""
        settings, batching = self.settings, batching_of(self.settings.recipe)
        return ProbeDataModule(
            self.tables["train"] if train is None else train,
            self.tables["dev"] if dev is None else dev,
            # A group may hold half of the data.
            replace(batching, unit="record") if self.corpus.is_grouped else batching,
            settings.seed,
        )

    def schedule(self, data: ProbeDataModule[T]) -> Schedule:
        recipe, corpus = self.settings.recipe, self.corpus
        steps = data.training_batches.steps_of_a_plain_epochs_gain
        return Schedule.of(recipe, steps, corpus.task.name, corpus.origin.name)

    def fitting(self, features: Features, train: T, on_check: OnCheck) -> Fitting:
        """Its layers are standardised on `train`."""
        settings, standardizer = self.settings, Standardizer(normalize=self.normalize)
        if settings.recipe.standardize:
            standardizer = Standardizer.fit(features, train, self.normalize)
        return Fitting(features, settings.recipe, standardizer, settings.seed, on_check)

    def torch_settings(self) -> AbstractContextManager[None]:
        return torch_settings(self.settings.trainer.threads)

    def open_features(self) -> AbstractContextManager[Features]:
        """Encode what the store lacks."""
        modes = ("mix" if x == "layer" else x for x in self.settings.cache.layers_for or ())
        views = (view for x in modes for view in make_views(ProbeOptions(x), self.source.blocks))
        spare = {layer for view in views for layer in view.layers} - set(self.layers)
        return self.source.open(self.layers, sorted(spare))

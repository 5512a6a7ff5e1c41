"""The setup and the result of a comparison."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from probing.analyses.controls import Control, control_for
from probing.analyses.similarity.settings import SimilaritySettings
from probing.models.lineage import Lineage
from probing.runs.result import (
    BaseClue,
    Data,
    Identity,
    Method,
    Point,
    Result,
    Rows,
    Score,
    Setup,
    UsedModel,
    as_record,
    optional,
)
from probing.terminal import print_table, results, shown_interval, shown_score

MEASURES = {"rsa": "RSA", "cka": "CKA", "cka_debiased": "debiased CKA"}
WITH_INTERVALS = ("rsa", "cka_debiased")
WITH_FLOORS = {
    "procrustes": "Procrustes distance",
    "svcca": "SVCCA",
    "pwcca": "PWCCA",
    "neighbour_overlap": "neighbour overlap",
}
"""A record of an earlier release lacks these."""


@dataclass(frozen=True, kw_only=True)
class SimilaritySetup(Setup):
    """Two models and a text. A control acts on the second."""

    config: SimilaritySettings
    other_lineage: Lineage | None = None

    @property
    def control(self) -> Control:
        return control_for(self.config.control)

    def identity(self) -> Identity:
        config = self.config
        return super().identity() | Identity(
            {
                "kind": self.kind,
                "tokens": config.sample_size,
                "pool": config.pool if config.sample_size else None,
                "max_length": [config.model.max_length, config.other.max_length],
            },
            {
                "unit": config.unit,
                "control": self.control.determinants(self.versions),
                "seed": config.seed,
            },
        )

    @property
    def prefix(self) -> str:
        return f"{self.kind}-{self.data.corpus}"

    @property
    def title(self) -> str:
        config, random = self.config, ", random" * bool(self.control)
        models = f"{config.model.label} against {config.other.label}{random}"
        return f"{models} / {self.corpus_label} / seed {config.seed}"

    def fields(self) -> dict[str, Any]:
        own = {"other_label": self.config.other.label, "control_name": self.control.name}
        return super().fields() | own

    @property
    def models(self) -> list[UsedModel]:
        key = self.fingerprints["other_weights"], self.fingerprints["other_tokenizer"]
        return [*super().models, UsedModel(key, self.config.other, self.other_lineage)]


@dataclass(frozen=True, kw_only=True)
class SampleData(Data):
    """With the tokens that were drawn, and the independent groups that they fall into."""

    tokens: int
    groups: int


@dataclass(frozen=True)
class Layer:
    """How alike the two models' layers of one number are."""

    layer: int
    rsa: float | None
    cka: float | None
    cka_debiased: float | None
    rsa_interval: list[float] | None
    cka_debiased_interval: list[float] | None
    procrustes: float | None = optional()
    svcca: float | None = optional()
    pwcca: float | None = optional()
    neighbour_overlap: float | None = optional()
    procrustes_floor: float | None = optional()
    svcca_floor: float | None = optional()
    pwcca_floor: float | None = optional()
    neighbour_overlap_floor: float | None = optional()

    def scores(self) -> dict[str, Any]:
        further = [
            x + end for x in WITH_FLOORS if self.floor(x) is not None for end in ("", "_floor")
        ]
        return {measure: getattr(self, measure) for measure in (*MEASURES, *further)}

    def floor(self, measure: str) -> float | None:
        """The score when one model's rows are shuffled."""
        return getattr(self, f"{measure}_floor", None)

    def interval(self, measure: str) -> list[float] | None:
        return getattr(self, f"{measure}_interval", None)

    def row(self) -> dict[str, Any]:
        row = {"layer": self.layer, **self.scores()}
        for measure in WITH_INTERVALS:
            row[f"{measure}_low"], row[f"{measure}_high"] = self.interval(measure) or (None, None)
        return row


@dataclass(frozen=True)
class CkaMatrix:
    """Between every layer of the first model and every layer of the second."""

    plain: list[list[float | None]]
    debiased: list[list[float | None]]


@dataclass(frozen=True, kw_only=True)
class SimilarityResult(SimilaritySetup, Result):
    """A finished comparison."""

    table_names = ("layers", "cka_matrix")

    data: SampleData
    unit: str
    layers: list[Layer]
    cka_matrix: CkaMatrix

    def identity(self) -> Identity:
        return super().identity() | Identity(
            {}, {}, {"unit": self.unit, "precision": self.precision}
        )

    def scores(self) -> list[Score]:
        last = self.layers[-1].scores().items()
        return [Score("last_layer", name, value, name == "rsa") for name, value in last]

    def rows(self) -> Rows:
        return [{"control_seed": self.config.control.seed} | as_record(x) for x in self.layers]

    def tables(self) -> dict[str, Rows]:
        matrix = [
            {
                "layer": i,
                "other_layer": j,
                "cka": cka,
                "cka_debiased": self.cka_matrix.debiased[i][j],
            }
            for i, row in enumerate(self.cka_matrix.plain)
            for j, cka in enumerate(row)
        ]
        return {"layers": [layer.row() for layer in self.layers], "cka_matrix": matrix}

    def curves(self) -> list[Point]:
        """The layer stands in for the step."""
        return [{"step": layer.layer, **layer.scores()} for layer in self.layers]

    @property
    def subject(self) -> str:
        return self.data.description if self.data.corpus == "files" else self.corpus_label

    @property
    def base_clue(self) -> BaseClue:
        """A comparison may be written either way round."""
        return BaseClue("is compared with", is_weak=True)

    def methods(self) -> list[Method]:
        usual = Method(
            f"Layers were compared on {self.data.tokens:,} tokens, by RSA and by linear CKA",
            ("kriegeskorte2008representational", "kornblith2019similarity"),
        )
        further = Method(
            "Further measures were SVCCA, PWCCA, the Procrustes distance and neighbour overlap",
            ("raghu2017svcca", "morcos2018insights"),
        )
        has_further = any(layer.svcca is not None for layer in self.layers)
        return [usual, *[further] * has_further, *self.control.methods()]

    def print_scores(self, folder: Path) -> None:
        unit = "pieces" if self.unit == "piece" else "words, each the mean of its pieces,"
        results.print(f"{self.data.tokens:,} {unit} from {self.data.sentences['sampled']:,} texts")
        rows = [
            [
                str(x.layer),
                *(shown_score(x.rsa), shown_interval(x.rsa_interval), shown_score(x.cka)),
                *(shown_score(x.cka_debiased), shown_interval(x.cka_debiased_interval)),
            ]
            for x in self.layers
        ]
        print_table(["layer", "RSA", "95%", "CKA", "debiased", "95%"], rows)
        rows = [
            [str(x.layer), *(f"{x.scores()[key]:.3f} ({x.floor(key):.3f})" for key in WITH_FLOORS)]
            for x in self.layers
            if x.procrustes is not None
        ]
        if rows:
            results.print("In brackets, the same with one model's tokens shuffled:")
            print_table(["layer", *WITH_FLOORS.values()], rows)
        elif any(x.rsa is not None for x in self.layers):
            results.print(f"force=true adds {', '.join(WITH_FLOORS.values())} to this older run.")

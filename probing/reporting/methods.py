"""The methods paragraph of a report, and the works that it cites."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import resources

from probing.reporting.catalogue import Catalogue
from probing.reporting.content import listed
from probing.reporting.latex import escaped
from probing.runs.result import Method, Result

# By a part of the corpus's name.
_CORPORA = {
    "ewt": "silveira2014gold",
    "gum": "zeldes2017gum",
    "ontogum": "zhu2021ontogum",
    "propbank": "palmer2005proposition",
    "spr2": "white2016universal",
    "semeval": "hendrickx2010semeval",
    "counterfactual": "kaushik2020learning",
    "blimp": "warstadt2020blimp",
    "wiki": "merity2016pointer",
    "mnli": "williams2018broad",
    "squad": "rajpurkar2016squad",
}
_MOST_MODELS = 6


@dataclass(frozen=True)
class Work:
    """An entry of references.bib."""

    entry: str

    def _field(self, name: str) -> str:
        (value,) = re.findall(rf"^  {name} = \{{(.*)\}},$", self.entry, re.MULTILINE)
        return re.sub("[{}]", "", value)

    @property
    def short(self) -> str:
        names = [name.split(",")[0] for name in self._field("author").split(" and ")]
        return f"{listed(names) if len(names) < 3 else f'{names[0]} et al.'} {self._field('year')}"

    @property
    def title(self) -> str:
        return self._field("title")


@cache
def works() -> dict[str, Work]:
    """By their keys."""
    text = (resources.files("probing.reporting") / "references.bib").read_text(encoding="utf-8")
    entries = (entry.strip() + "\n" for entry in text.split("\n\n"))
    return {re.split("[{,]", entry)[1]: Work(entry) for entry in entries}


@dataclass(frozen=True)
class Paragraph:
    """What was run, as a paper would say it."""

    sentences: Sequence[Method]

    @property
    def cited(self) -> dict[str, Work]:
        return {key: works()[key] for sentence in self.sentences for key in sentence.cites}

    def plain(self) -> str:
        return " ".join(
            x.text + f" ({'; '.join(works()[key].short for key in x.cites)})" * bool(x.cites) + "."
            for x in self.sentences
        )

    def latex(self) -> str:
        return "% Needs natbib, and references.bib.\n" + "".join(
            escaped(x.text) + rf"~\citep{{{','.join(x.cites)}}}" * bool(x.cites) + ".\n"
            for x in self.sentences
        )

    def bibliography(self) -> str:
        return "\n".join(work.entry for work in self.cited.values())


def paragraph(catalogue: Catalogue) -> Paragraph:
    """Each sentence comes from a run that needs it."""
    results = [run.result for run in catalogue.runs]
    in_order = sorted(results, key=lambda x: [*catalogue.methods, x.kind].index(x.kind))
    own = dict.fromkeys(method for result in in_order for method in result.methods())
    seeds = sorted({result.config.seed for result in results})
    version = listed(sorted({str(result.versions["probing"]) for result in results}))
    closing = (
        "Scores have 95% intervals from resampling independent units (documents, groups, or texts "
        "with their copies), and differences of scores have paired ones, with Holm's correction "
        "within each family of comparisons. "
        f"The runs used probing {version}, with the seed{'s' * (len(seeds) > 1)} "
        f"{listed(list(map(str, seeds)))}"
    )
    return Paragraph([_models(catalogue), *own, *_data(in_order), Method(closing)])


def _models(catalogue: Catalogue) -> Method:
    base, *others = (
        x.name if x.options.is_in_memory else x.options.full_name for x in catalogue.models.values()
    )
    if not others:
        return Method(f"We analysed the model {base}")
    named = listed(others) if len(others) <= _MOST_MODELS else f"{len(others)} other checkpoints"
    text = (
        f"We compared the model {base} with {named}, in the manner of earlier work on fine-tuning"
    )
    return Method(text, ("merchant2020happens",))


def _data(results: Sequence[Result]) -> Iterator[Method]:
    tasks = defaultdict[tuple[str, str], dict[str, None]](dict)
    for result in results:
        sizes = ", ".join(f"{count:,} {split}" for split, count in result.data.sentences.items())
        title = result.data.description.split("; the corpus of")[0].split("; not ")[0]
        tasks[result.data.corpus, f"{title} (sentences: {sizes})"][result.task_label] = None
    for (corpus, data), names in tasks.items():
        cites = tuple(key for part, key in _CORPORA.items() if part in corpus)
        yield Method(f"For {listed(list(names))}, the data were {data}", cites)

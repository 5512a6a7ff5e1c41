"""The commands and Python blocks of the manual, and tiny stand-ins for what its reader has."""

import contextlib
import json
import re
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from transformers import AutoModelForMaskedLM, AutoModelForSequenceClassification

from probing import registry
from probing.cli.composing import compose_settings, options_of
from tests.support.chat_models import labelled_conversations, save_chat_model, save_forgetful_tuning
from tests.support.models import save_tiny, save_tuned
from tests.support.reading import conllu, write, write_jsonl
from tests.support.trainings import sentences
from tests.support.vectors import write_table

ROOT = Path(__file__).resolve().parents[2]
README = ROOT / "README.md"
PAGES = [README, *sorted(ROOT.glob("docs/*.md"))]
_TABLE_OF_GUIDES = README.read_text().split("| Guide |")[1].split("\n\n")[0]
GUIDES = [README, *(ROOT / path for path in re.findall(r"\]\((.+?)\)", _TABLE_OF_GUIDES))]

_CODE = re.compile(
    r"^ *```(?P<language>\w*)\n(?P<block>(?s:.*?))^ *```"
    r"|(?<=\n\n)(?P<indented>(?: {4}.*\n)+)"
    r"|`(?P<inline>[^`\n]+)`",
    re.MULTILINE,
)
_PROBING = re.compile(r"(?:python -m )?probing[. ](?=[a-z]+(?: |$))")
_DECODERS = re.compile("gpt2|pythia|SmolLM2|BASE")
_SST_2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
_STAND_INS = {
    "mine": ["base", "bert-base-uncased", "bert-base", "distilbert"],
    "BASE": ["gpt2", "distilgpt2", "pythia-70m"],
}

# They follow a command's own overrides, and so replace those of the same key.
_SAMPLE = ("data=sample", "logger=none")
SMALL = {
    "train": [*_SAMPLE, "recipe.max_steps=2"],
    "check": [],
    "similarity": ["text=sample", "tokens=50", "logger=none"],
    "locate": [*_SAMPLE, "data.limit=5"],
    "diff": [*_SAMPLE, "texts=10", "pairs=2"],
    "repair": [*_SAMPLE, "texts=20", "data.subsample=20"],
    "intervene": [*_SAMPLE, "layer=1", "intervention.draws=2", "behaviour.texts=5", "head.C=1"],
    "study": [
        *(
            *_SAMPLE,
            "data.limit=20",
        ),
        *("mdl_tasks=0", "texts=[]", "locate_texts=5", "locate_conversations=5"),
        *("diff_texts=10", "diff_conversations=5", "similarity_overrides=['tokens=50']"),
    ],
    "report": ["logger=none"],
    "convert": [],
    "cache": [],
}


@dataclass(frozen=True)
class Step:
    """A command for the shell, or a block of Python."""

    code: str
    is_python: bool = False

    @property
    def probing_words(self):
        """The name of our command and its arguments, or None for any other step."""
        match = None if self.is_python else _PROBING.match(self.code)
        return match and shlex.split(self.code[match.end() :])


def steps_of(page):
    """Return a page's steps in order. Inline code counts if it is our command, with arguments."""
    steps = []
    for match in _CODE.finditer(page.read_text()):
        if match["inline"]:
            step = Step(match["inline"])
            if step.probing_words and "=" in step.code:
                steps.append(step)
        elif match["language"] == "python":
            steps.append(Step(match["block"], is_python=True))
        elif match["language"] not in ("json", "yaml"):
            lines = (match["block"] or match["indented"]).replace("\\\n", "").splitlines()
            commands = (" ".join(line.partition(" #")[0].split()) for line in lines)
            steps += [Step(command) for command in commands if command]
    return steps


def made_small(name, overrides):
    """Return a command's overrides, followed by those that make it take about a second."""
    small = list(SMALL[name])
    if name == "train" and not any(word.startswith("data.train=") for word in overrides):
        small += ["data.limit=20", "data.subsample=null"]
    if name == "intervene" and "task=custom" not in overrides:
        small += ["data.subsample=80"]
    if name == "study" and not any(word.startswith("overrides=") for word in overrides):
        small += ["overrides=['recipe.max_steps=2']"]
    if name == "study" and not any(word.startswith(("tasks=", "size=")) for word in overrides):
        small += ["tasks=[relations,tree_distance]"]
    if "multirun=paper_scores" in overrides:
        small += ["task=pos"]
    return [*overrides, *small]


def compose_first_job(name, overrides):
    """Return the settings of a command, or of the first job of a sweep."""
    words = []
    for word in overrides:
        if word != "-m":
            parsed = OverridesParser.create().parse_override(word)
            if parsed.is_sweep_override():
                word = f"{parsed.get_key_element()}={next(parsed.sweep_string_iterator())}"
            words.append(word)
    return compose_settings(registry.commands()[name].config_name, words)


def save_readers_files(folder):
    """Save the files that the manual names. A folder with a hub model's name stands in for it."""
    with contextlib.chdir(folder):
        save_tiny(Path("mine"), model_class=AutoModelForMaskedLM)
        for path, labels in (("tuned-encoder", ["no", "yes"]), (_SST_2, ["NEGATIVE", "POSITIVE"])):
            id2label = dict(enumerate(labels))
            save_tuned("mine", path, AutoModelForSequenceClassification, id2label=id2label)
        save_forgetful_tuning("BASE", "tuned-decoder", sentences())
        save_chat_model("HuggingFaceTB/SmolLM2-135M-Instruct")
        for model, names in _STAND_INS.items():
            for name in names:
                preset = options_of("model").get(name, {"path": name})
                for path in {name, preset["path"]}:
                    shutil.copytree(model, path, dirs_exist_ok=True)
        _write_data()
    return folder


def _write_data():
    for file in ("my.conllu", "dev.conllu"):
        trees = (conllu(["a", "b", "c" * n], [2, 0, 2]) for n in range(1, 30))
        write(file, "".join(trees).replace("X\t_\t0\tdep", "V\t_\t0\troot"))
    for file, ending in (("reviews.csv", "."), ("tweets.csv", "!")):
        texts = [f"{'a cat ' * (n % 7)}{['sat', 'ran'][n % 2]} {n}{ending}" for n in range(80)]
        write_table(file, text=texts, label=["no", "yes"] * 40)

    conversations = labelled_conversations(names=("safe", "unsafe"))
    shown = re.search(r"```json\n(.*?)```", (ROOT / "docs/chat.md").read_text(), re.DOTALL)[1]
    write_jsonl("messages.jsonl", [*conversations, *map(json.loads, shown.splitlines())])
    for file in ("reviews.txt", "held_out.txt", "openings.txt"):
        write(file, "\n".join(row["messages"][1]["content"] for row in conversations))


def provide_tuned(step):
    """Make `./tuned` a version of the model that the step names, or else a classifier."""
    is_decoder = _DECODERS.search(step.code) and "bert" not in step.code
    shutil.rmtree("tuned", ignore_errors=True)
    shutil.copytree("tuned-decoder" if is_decoder else "tuned-encoder", "tuned")

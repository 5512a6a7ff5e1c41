"""Find a task's files under jiant's `edges/` folder, by the names that jiant gives them."""

from dataclasses import dataclass
from pathlib import Path

from probing.data.corpus import Origin
from probing.errors import ProbingError
from probing.terminal import Notes

_ONTONOTES = ("train.json", "development.json", "test.json")
_SPLITS = ("train", "dev", "test")


@dataclass(frozen=True)
class _Layout:
    """Where jiant keeps one corpus of a task: its folder, and its train, dev and test files."""

    task: str
    name: str
    title: str
    used_by_paper: bool
    folder: str
    files: tuple[str, ...]


def _split_files(pattern: str) -> tuple[str, ...]:
    """Return the file name of each split, given a pattern with `{}` for the split."""
    return tuple(pattern.format(split) for split in _SPLITS)


# Where a task has two corpora, the paper's comes first.
_LAYOUTS = (
    _Layout("pos", "ontonotes", "OntoNotes", True, "ontonotes/const/pos", _ONTONOTES),
    _Layout(
        "constituents", "ontonotes", "OntoNotes", True, "ontonotes/const/nonterminal", _ONTONOTES
    ),
    _Layout("entities", "ontonotes", "OntoNotes", True, "ontonotes/ner", _ONTONOTES),
    _Layout("srl", "ontonotes", "OntoNotes", True, "ontonotes/srl", _ONTONOTES),
    _Layout("coref", "ontonotes", "OntoNotes", True, "ontonotes/coref", _ONTONOTES),
    _Layout("coref", "dpr", "DPR", False, "dpr", _split_files("{}.json")),
    _Layout(
        "dependencies",
        "dep_ewt",
        "UD English-EWT",
        True,
        "dep_ewt",
        _split_files("en_ewt-ud-{}.json"),
    ),
    _Layout("spr", "spr1", "SPR1", True, "spr1", _split_files("spr1.{}.json")),
    _Layout("spr", "spr2", "SPR2", False, "spr2", _split_files("edges.{}.json")),
    _Layout(
        "relations",
        "semeval",
        "SemEval-2010 task 8",
        True,
        "semeval",
        ("train.0.85.json", "dev.json", "test.json"),
    ),
    _Layout("relations", "tacred", "TACRED", False, "tacred/rel", _split_files("{}.json")),
)


def find_files(
    root: Path, task: str, corpus: str | None, notes: Notes
) -> tuple[Origin, dict[str, Path]]:
    """Return the origin of the task's corpus under `root`, and the file of each split.

    `corpus` is the value of `data.jiant_corpus`.
    """
    if not root.is_dir():
        raise ProbingError(
            f"data.jiant_dir: there is no folder {root}. Give jiant's edges/ folder."
        )
    task_layouts = [layout for layout in _LAYOUTS if layout.task == task]
    if not task_layouts:
        raise ProbingError(f"jiant has no task={task}. Give the files with data.train= instead.")
    wanted = [layout for layout in task_layouts if corpus in (None, layout.name)]
    if not wanted:
        names = ", ".join(layout.name for layout in task_layouts)
        raise ProbingError(f"data.jiant_corpus={corpus}: for task={task}, jiant has: {names}.")
    folders = {layout: _find_folder(root, layout) for layout in wanted}
    present = [(layout, folder) for layout, folder in folders.items() if folder]
    if not present:
        expected = " or ".join(f"{layout.folder}/{layout.files[0]}" for layout in wanted)
        raise ProbingError(f"data.jiant_dir: {root} has no {expected}. Give jiant's edges/ folder.")
    layout, folder = present[0]
    for other, _ in present[1:]:
        message = f"{layout.title} is used; for {other.title}, set data.jiant_corpus={other.name}."
        notes.add("jiant_corpus", message)
    origin = Origin(layout.name, f"{layout.title}, from a jiant folder", layout.used_by_paper)
    paths = [_find_file(folder / name) for name in layout.files]
    return origin, dict(zip(_SPLITS, paths, strict=True))


def _find_folder(root: Path, layout: _Layout) -> Path | None:
    """Return the corpus's folder. `root` may be `edges/`, its parent, or that folder itself."""
    candidates = [root / layout.folder, root / "edges" / layout.folder]
    if root.resolve().match(layout.folder):
        candidates.append(root)
    return next((folder for folder in candidates if folder.is_dir()), None)


def _find_file(path: Path) -> Path:
    """Return the file, its gzipped copy, or else a retokenized one, which its reader refuses."""
    others = [*path.parent.glob(f"{path.name}.gz"), *path.parent.glob(f"{path.name}.retokenized.*")]
    return path if path.exists() or not others else others[0]

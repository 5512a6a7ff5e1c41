import json
from pathlib import Path

from probing.data.files import read_examples
from probing.data.options import DataOptions
from probing.data.probe_corpus import load_corpus
from probing.data.reading import Reading
from probing.data.task import Task
from probing.terminal import Notes

FIXTURES = Path(__file__).parent.parent / "data" / "fixtures"
CASES = FIXTURES.with_name("cases")


def read(path, task="custom", encoding=None, **options):
    return read_examples(Path(path), Reading(Task(task, **options), encoding))


def read_with_notes(path, task="custom", **options):
    """The examples, and the notes by kind."""
    reading, notes = Reading(Task(task, **options)), Notes(silent=True)
    examples = read_examples(Path(path), reading)
    reading.report(notes)
    return examples, {note.kind: note for note in notes.entries}


def load_with_notes(task=None, **data):
    """A checked corpus, and the notes' messages by kind."""
    notes = Notes(silent=True)
    given = {key: str(value) if isinstance(value, Path) else value for key, value in data.items()}
    corpus = load_corpus(task or Task(), DataOptions(**given), notes)
    return corpus, messages_of(notes)


def messages_of(notes):
    kinds = {note.kind for note in notes.entries}
    return {k: " ".join(x.message for x in notes.entries if x.kind == k) for k in kinds}


def write(name, text):
    """Into the test's own working folder."""
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def write_jsonl(name, records):
    return write(name, "".join(json.dumps(record) + "\n" for record in records))


def read_jsonl(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def record(text, *targets, **extra):
    """Targets are (label, span1) or (label, span1, span2)."""
    keys = ("label", "span1", "span2")
    return {"text": text, "targets": [dict(zip(keys, t, strict=False)) for t in targets], **extra}


def labelled(example):
    """Each target as its label, then the text of its spans."""
    return [
        ("|".join(t.labels), *(" ".join(example.words[a:b]) for a, b in t.spans))
        for t in example.targets
    ]


def conllu(words, heads, relation="dep"):
    """One sentence. Heads count from 1, as in the file."""
    rows = enumerate(zip(words, heads, strict=True), 1)
    return "".join(f"{n}\t{w}\t_\tX\tX\t_\t{h}\t{relation}\t_\t_\n" for n, (w, h) in rows) + "\n"


def tacred(words, subject, object_, relation="per:title"):
    """One record. Each entity is its first and its last word."""
    keys = ("subj_start", "subj_end", "obj_start", "obj_end")
    offsets = dict(zip(keys, (*subject, *object_), strict=True))
    return {"id": "a1", "docid": "d", "relation": relation, "token": list(words), **offsets}


def squad_json(context, questions, **extra):
    """One paragraph. A question is (text, answer_start, answer)."""
    entries = [
        {"id": str(n), "question": text, "answers": [{"answer_start": at, "text": answer}], **extra}
        for n, (text, at, answer) in enumerate(questions)
    ]
    return json.dumps({"data": [{"paragraphs": [{"context": context, "qas": entries}]}]})

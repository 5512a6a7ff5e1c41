"""Read Penn-style bracketed trees."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from probing.data import limits
from probing.data.example import Example, Target
from probing.data.reading import Reading
from probing.data.text_file import Line, TextFile
from probing.errors import quoted

_TOKEN = re.compile(r"[()]|[^()\t ]+")
_OPENING = r"(?:\(\s*+[^\s()]*+\s*+)"
# The first word of a very deep tree lies past the lines that are looked at.
_START = re.compile(rf"\s*(?:{_OPENING}{{100}}|{_OPENING}+\(\s*[^\s()]+\s+[^\s()]+\s*\))")
_COMMENTS = ("#", "*x*", "%%", ";;")
_ESCAPES = {"-LRB-": "(", "-RRB-": ")", "-LSB-": "[", "-RSB-": "]", "-LCB-": "{", "-RCB-": "}"}
_ESCAPES |= {"\\/": "/", "\\*": "*"}
_ESCAPE = re.compile("|".join(map(re.escape, _ESCAPES)))
_LEAF_ADVICE = (
    "Each word stands alone with its tag, as in (NN cat); write a bracket as -LRB- or -RRB-."
)


@dataclass
class Tree:
    """A tree's words, and its tags and phrases as targets."""

    line: int
    words: list[str] = field(default_factory=list)
    tags: list[Target] = field(default_factory=list)
    constituents: list[Target] = field(default_factory=list)
    traces: int = 0
    """The number of empty elements (-NONE-), which are left out."""


@dataclass
class _Node:
    """A bracket that is still open. `start` is the index of its first word."""

    start: int
    label: str | None = None
    word: str | None = None
    has_children: bool = False


def recognise(head: list[str]) -> bool:
    """Tell whether the file starts with brackets that lead to a tagged word."""
    text = " ".join(line for line in head if not line.startswith(_COMMENTS))
    return bool(_START.match(text))


def read(file: TextFile, reading: Reading) -> Iterator[Example]:
    """Yield an example for each tree, with its tags or its phrases as targets."""
    for number, tree in enumerate(parse(file, file.lines())):
        reading.count("traces", "{n} empty elements (-NONE-) are not words.", tree.traces)
        targets = tree.tags if reading.task.name == "pos" else tree.constituents
        sentence_id = f"{file.path.name}:{number}"
        yield Example(
            tuple(tree.words), tuple(targets), str(file.path), tree.line, None, sentence_id
        )


def unescape(word: str) -> str:
    """Undo the treebank's escapes, such as -LRB-."""
    return _ESCAPE.sub(lambda match: _ESCAPES[match[0]], word)


def parse(file: TextFile, lines: Iterable[Line]) -> Iterator[Tree]:
    """Yield the trees of these lines. A stack of open brackets stands in for recursion."""
    stack: list[_Node] = []
    tree = Tree(0)
    for number, line in lines:
        if not stack and line.startswith(_COMMENTS):
            continue
        for token in _TOKEN.findall(line):
            if token == "(":
                if stack:
                    _check_opening(file, number, stack, tree)
                    stack[-1].has_children = True
                else:
                    tree = Tree(number)
                stack.append(_Node(len(tree.words)))
            elif not stack:
                cause = f"{quoted(token)} stands outside any tree. Check the brackets before it."
                raise file.error(number, cause)
            elif token == ")":
                _check_closing(file, number, stack, tree)
                _add_node(stack.pop(), tree)
                if not stack:
                    yield tree
            elif stack[-1].has_children or stack[-1].word is not None:
                raise file.error(number, f"{quoted(token)} has no tag of its own. {_LEAF_ADVICE}")
            elif stack[-1].label is None:
                stack[-1].label = token
            else:
                stack[-1].word = token
    if stack:
        raise file.error(tree.line, f"the tree that starts here lacks {len(stack)} ')'. Close it.")


def _check_opening(file: TextFile, number: int, stack: list[_Node], tree: Tree) -> None:
    """Refuse a bracket that opens after a word, or that is nested too deep."""
    if stack[-1].word is not None:
        raise file.error(number, f"a bracket follows {quoted(stack[-1].word)}. {_LEAF_ADVICE}")
    if len(stack) >= limits.NESTING:
        cause = f"the tree is nested over {limits.NESTING} deep. Close its brackets."
        raise file.error(tree.line, cause)


def _check_closing(file: TextFile, number: int, stack: list[_Node], tree: Tree) -> None:
    """Refuse an empty bracket, and a whole tree inside another, which betrays a lost `)`."""
    node = stack[-1]
    if node.word is None and not node.has_children:
        raise file.error(number, f"a bracket holds no word. {_LEAF_ADVICE}")
    is_root = node.label in (None, "ROOT", "TOP") and node.has_children
    if is_root and len(stack) > 1 and stack[-2].label:
        cause = f"the tree lacks a ')': the one that ends on line {number} is inside it."
        raise file.error(tree.line, cause)


def _add_node(node: _Node, tree: Tree) -> None:
    """Add a closed bracket to the tree, as a tagged word or as a phrase."""
    label = node.label or "TOP"
    if label == "-NONE-":
        tree.traces += 1
    elif node.word is not None:
        tree.words.append(unescape(node.word))
        tree.tags.append(Target((node.start, node.start + 1), None, (label,)))
    elif len(tree.words) > node.start:
        category = re.split("[-=]", label)[0] or label  # NP-SBJ-1 is an NP.
        tree.constituents.append(Target((node.start, len(tree.words)), None, (category,)))

"""Upper bounds on input. They lie far above real use, so that a wrong file is refused quickly."""

LINE_CHARACTERS = 10_000_000
SENTENCE_WORDS = 100_000
NESTING = 500
LABELS = 10_000
MENTIONS_IN_A_SENTENCE = 1_000
TREE_WORDS = 2_000
JSON_CHARACTERS = 1_000_000_000
SHEET_CELLS = 50_000_000

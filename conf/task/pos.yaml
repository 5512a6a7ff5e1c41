# Part of speech of each word.
name: pos
spans: 1
column: auto  # xpos, or upos where a CoNLL-U file has none

# The relation of a word (span1) to its head (span2). The root points at itself.
name: dependencies
spans: 2

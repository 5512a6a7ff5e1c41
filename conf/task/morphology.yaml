# One CoNLL-U feature, on the words that have it.
name: morphology
spans: 1
feature: Number

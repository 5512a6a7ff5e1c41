# The role of an argument (span2) of a predicate (span1).
name: srl
spans: 2
# R- and C- roles are trained on, but are not in the headline score.
scored_labels: ARG[0-5A]|ARGM(-.*)?

# Whether two mentions of one sentence corefer.
name: coref
spans: 2
# The positive class; DPR is scored on both of its labels.
scored_labels: 1|entailed|not-entailed

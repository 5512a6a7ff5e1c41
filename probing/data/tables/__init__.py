"""One path from rows to examples.

A source yields named rows (`rows`, `delimited`, `frames`), their columns get roles by name
(`columns`) and by content (`roles`, `split_column`, `cells`), rows without a label and totals are
set aside (`left_out`), and each other row becomes a labelled text, which a probe cuts into words
(`examples`).
"""

"""Table 2 of Merchant et al. (2020): the top layer's F1 in percent, and differences from it."""

COLUMNS = ("base", "lexical", "random encoder", "MNLI", "SQuAD", "Dep")
TABLE_2 = {
    "pos": (96.8, -8.3, -12.9, -2.8, -0.8, -2.5),
    "constituents": (84.3, -12.8, -24.0, -5.8, -3.6, 3.7),
    "dependencies": (93.0, -13.1, -15.7, -2.5, -3.9, 2.4),
    "entities": (95.9, -6.3, -9.7, -0.7, -1.5, -2.5),
    "srl": (90.5, -11.4, -12.6, -1.4, -2.4, -1.4),
    "coref": (95.2, -5.3, -5.7, -0.9, -1.0, -1.7),
    "spr": (84.2, -6.2, -11.8, -1.0, -0.4, -2.1),
    "relations": (78.8, -20.0, -39.8, -2.0, -0.8, -4.7),
}
REPAIRED = {("dependencies", "Dep"), ("srl", "SQuAD"), ("spr", "Dep")}
"""Our copy is a scan, in which these had lost a decimal point or a minus sign."""

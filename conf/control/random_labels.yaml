# A random but stable label for each word type.
name: random_labels
seed: 0

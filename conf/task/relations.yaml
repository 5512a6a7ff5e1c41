# The relation between two entities.
name: relations
spans: 2
unscored_labels: [Other, no_relation]

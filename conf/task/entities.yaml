# The type of a given mention.
name: entities
spans: 1

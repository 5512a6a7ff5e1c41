# The category of a phrase, without function tags.
name: constituents
spans: 1

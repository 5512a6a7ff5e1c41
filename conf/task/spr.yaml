# The proto-role properties of an argument (span2) of a predicate (span1).
name: spr
spans: 2
multi_label: true

# The open corpus, or an error.
source: open

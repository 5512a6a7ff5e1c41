"""Each kind of run from top to bottom: name it, plan it, compute it and record it."""

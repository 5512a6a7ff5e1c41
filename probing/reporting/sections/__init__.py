"""Each module turns the runs into one section of the report."""

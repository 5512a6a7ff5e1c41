# CSV tables in the run's folder.
name: csv

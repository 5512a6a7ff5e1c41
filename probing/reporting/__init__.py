"""What is shown of finished runs: each run's summary, and the report that compares many runs.

This package describes runs as data: tables, figures and sentences. `writers` turns that data into
terminal output, files and W&B runs.
"""

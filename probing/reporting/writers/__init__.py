"""The writers, which turn a run's summary or a report into what people see.

There is one module for each destination, and none of them knows any particular analysis. Only
`plotting` and `report_folder` import matplotlib, so that a finished run is shown quickly.
"""

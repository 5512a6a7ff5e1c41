"""Convex probes: linear maps that are solved to their optimum, not trained by steps.

`probe` has the estimator, and `heads` its settings, which import no torch. `design` standardises
the vectors, `closed_form` and `logistic` solve, and `linear` turns a solution into a linear map.
"""

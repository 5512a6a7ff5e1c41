"""Runs of edge probes."""

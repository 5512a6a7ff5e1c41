"""Runs of structural probes."""

"""Runs that compare two models on one text."""

"""The readers of annotated corpora, with one module for each file format.

A format's module has `recognise`, which tells from the first lines whether a file has that
format, and `read`, which yields its examples.
"""

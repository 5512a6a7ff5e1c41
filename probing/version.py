"""The version of the package. It has its own module, so that none needs to import the package."""

__version__ = "0.1.0"

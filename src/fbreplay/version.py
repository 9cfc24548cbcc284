"""The version of fbreplay."""

__version__ = "0.1.0"

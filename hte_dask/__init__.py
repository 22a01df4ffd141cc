"""Find out whom a treatment helps."""

__version__ = "0.1.0"

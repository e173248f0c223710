"""Fast, exact principal component analysis of data larger than memory."""

__version__ = "0.1.0"

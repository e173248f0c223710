"""Immutable summaries of blocks of samples, which merge."""

"""Ranks, the process group, and the data-parallel wrappers."""

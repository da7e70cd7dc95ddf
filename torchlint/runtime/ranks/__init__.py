"""Judges the ranks of a distributed job together, from what each has recorded."""

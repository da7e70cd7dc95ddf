"""Turns what a run saw into findings, and holds those of `check` against them."""

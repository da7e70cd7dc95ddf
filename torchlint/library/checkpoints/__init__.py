"""Saving, loading and restoring weights."""

"""Runs expressions and statements."""

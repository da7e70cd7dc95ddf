"""The language server. `jobs` runs in its worker, and so must not import pygls."""

"""`diagnose`: from a pasted traceback to the cause in the project."""

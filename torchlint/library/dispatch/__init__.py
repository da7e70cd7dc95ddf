"""Answers the interpreter: from a call to its model, unknown values, and what an entry point assumes."""

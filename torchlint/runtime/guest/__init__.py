"""Runs inside the user's interpreter, which may be Python 3.8. It imports only the standard library and torch."""

"""The kinds of value that Python code has, each with what the language's operations do to it."""

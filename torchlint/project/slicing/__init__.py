"""Program slices across the project: where a value may come from, and where it may go.

They are found on demand from the syntax. Unlike `flow/` they know no conditions, and no budget makes them skip a call.
"""

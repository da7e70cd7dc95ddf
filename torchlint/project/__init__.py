"""The project around a checked file: who imports and calls what, and the facts that hold for all of it."""

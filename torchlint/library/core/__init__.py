"""The specs, the registry, the state of one analysis, its timeline, and versions."""

"""Spot faults. Each reads the library's general events or the timeline, changes nothing, and emits a rule's event."""

"""Libraries beside torch, and the parsers through which settings arrive."""

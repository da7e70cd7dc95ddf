"""For TL3xx: checkpoints."""

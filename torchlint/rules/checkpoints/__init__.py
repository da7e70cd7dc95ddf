"""TL3xx: checkpoints."""

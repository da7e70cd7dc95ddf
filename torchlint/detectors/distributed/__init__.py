"""For TL7xx: distributed training and data."""

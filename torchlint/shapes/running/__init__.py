"""What this run does otherwise than the first: it computes numbers, and it widens what a loop changes."""

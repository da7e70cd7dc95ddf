"""For TL5xx: autograd, modes and losses."""

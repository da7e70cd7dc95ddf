"""For TL9xx: advice."""

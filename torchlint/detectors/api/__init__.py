"""For TL8xx: API changes."""

"""TL8xx: API changes."""

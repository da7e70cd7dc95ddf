"""TL1xx: devices."""

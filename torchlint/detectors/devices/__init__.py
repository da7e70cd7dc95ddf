"""For TL1xx: devices."""

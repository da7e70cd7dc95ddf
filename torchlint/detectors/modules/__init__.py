"""For TL6xx: dtypes and modules."""

"""Where models and data are, as slices of the whole project show it."""

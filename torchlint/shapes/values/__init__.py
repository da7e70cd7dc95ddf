"""The values of the run: numbers, tensors, modules and data."""

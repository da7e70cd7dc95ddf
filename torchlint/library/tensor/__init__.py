"""Tensors, NumPy arrays, and the functions that make and compute with them."""

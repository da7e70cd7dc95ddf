"""A second run of the interpreter, which computes numbers and follows the shapes of tensors."""

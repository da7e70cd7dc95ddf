"""What can be known of a value: its device, dtype, shape, part in autograd, and role."""

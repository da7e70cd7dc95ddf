"""CUDA on a machine with no GPU. Tensors stay on the CPU, and their storage carries the device that they claim."""

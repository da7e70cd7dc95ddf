"""For TL2xx: device maps, quantization and meta tensors."""

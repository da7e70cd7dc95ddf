"""For TL4xx: optimizers and training loops."""

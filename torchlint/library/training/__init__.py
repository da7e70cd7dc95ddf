"""Optimizers, schedulers, scalers, datasets and loaders."""

"""Modules: layers, containers, losses and wrappers, and their moves and modes."""

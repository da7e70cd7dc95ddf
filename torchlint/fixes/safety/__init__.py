"""Proofs that a fix changes no run that worked. Each lists what it understands, and fails on anything else."""

"""Keeps a trial, with all its processes and native code, from changing any file or remote service."""

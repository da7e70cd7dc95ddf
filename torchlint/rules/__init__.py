"""The rules: one file each, in a folder per family. A rule is found by being in one of these folders."""

"""Rules from installed packages."""

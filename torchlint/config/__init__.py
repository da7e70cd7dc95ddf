"""Settings: from configuration files, the command line, and the pins nearest each file."""

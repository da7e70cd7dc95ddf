"""`check`: the one entry for the command line and the API."""

"""Where the analysis starts: the top level, and each function with unknown arguments."""

"""Building edits from the syntax tree, and applying them to files."""

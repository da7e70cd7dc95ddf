"""From an import statement to the project's module."""

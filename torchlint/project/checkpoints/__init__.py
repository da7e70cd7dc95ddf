"""Which of the project's saves wrote the file that a load reads, and what they put in it."""

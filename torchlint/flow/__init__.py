"""The analysis: an abstract interpreter that follows values through Python code. It knows nothing of torch."""

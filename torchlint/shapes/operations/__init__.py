"""The shape rules. Each is a plain function of shapes and sizes, which the key `sizes` of a spec names.

The annotation of a parameter says how its argument is read: see `shapes/values/arguments.py`.
"""

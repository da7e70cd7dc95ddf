"""Shapes and devices to show after assigned names. Hover lists what a value may be; a hint says what it always is."""

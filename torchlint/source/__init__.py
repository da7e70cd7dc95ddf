"""Files as documents: finding them, decoding them, and parsing them into a small syntax tree."""

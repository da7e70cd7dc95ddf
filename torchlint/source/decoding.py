"""Text files other than Python source, which has rules of its own."""

import webencodings


def decode_text(data: bytes, errors: str = "replace") -> str:
    """UTF-8, or what a byte-order mark says: Windows PowerShell's `>` writes UTF-16."""
    text: str = webencodings.decode(data, "utf-8", errors)[0]
    return text

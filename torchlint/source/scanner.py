"""Finds where each token stands while a libcst tree is walked in source order.

libcst's own position metadata costs more than parsing does, and is wrong where its round trip is inexact.
"""

import re

_TRIVIA = re.compile(r"(?:[\s\\]+|#[^\n]*)*")
_COMMENT = re.compile(r"#[^\n]*")
_WORD = re.compile(r"\w+")
_PUNCTUATION = frozenset(" \n.,:=()[]{}")


class Scanner:
    """Skips unnamed keywords and punctuation. Every string must be taken, since it may hold a `#`."""

    def __init__(self, code: str) -> None:
        self.code = code
        self.position = 0
        self.comments: list[tuple[int, str]] = []

    def take(self, token: str) -> int:
        """Moves past the next `token`, and returns where it starts."""
        code, at = self.code, self.position
        if code[at] == " ":
            at += 1
        end = at + len(token)
        if code[at:end] == token and (token in _PUNCTUATION or code[end : end + 1] in _PUNCTUATION):  # most often
            self.position = end
            return at
        while True:
            if code.startswith(token, at):
                word = _WORD.match(code, at)
                # `i` must not match the start of `if`.
                if word is None or word.end() <= at + len(token) or token[0].isdigit():
                    self.position = at + len(token)
                    return at
            if code[at] == " ":
                at += 1
            elif (after := self._past_trivia(at)) > at:
                at = after
            else:
                word = _WORD.match(code, at)
                at = word.end() if word else at + 1

    def next_token(self) -> int:
        """Moves to the start of the next token, past any `;`."""
        at = self._past_trivia(self.position)
        while self.code.startswith(";", at):
            at = self._past_trivia(at + 1)
        self.position = at
        return at

    def _past_trivia(self, at: int) -> int:
        trivia = _TRIVIA.match(self.code, at)
        assert trivia is not None
        if "#" in trivia[0]:
            self.comments += [(found.start(), found[0]) for found in _COMMENT.finditer(self.code, at, trivia.end())]
        return trivia.end()

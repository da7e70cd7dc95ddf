"""The kernel forbids writes outside a scratch folder, and a supervising process redirects them into it."""

"""Notices uses of the libraries' own interface, for the rules about its changes and signatures."""

from __future__ import annotations

from torchlint.flow.arguments import Call
from torchlint.flow.events import Site
from torchlint.flow.machine import Machine


def name_used(m: Machine, name: str, site: Site) -> None:
    """A dotted name is imported (`site` is the alias), or read without being called."""


def function_called(m: Machine, name: str, call: Call) -> None:
    """Any function or class from outside the project is called."""


def method_called(m: Machine, owner: str | None, name: str, call: Call) -> None:
    """`owner` is "torch.Tensor", "torch.nn.Module", or None for a conversion such as `.to()` on an unknown value."""

"""Keeps a rendezvous at 127.0.0.1 on loopback. torch's store listens on every interface, whatever its address."""

from __future__ import annotations

import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ..patching import wrap

LOOPBACK = "127.0.0.1"


def install() -> None:
    rendezvous = sys.modules.get("torch.distributed.rendezvous")
    if rendezvous and "master_listen_fd" in (rendezvous.TCPStore.__init__.__doc__ or "") and sys.platform != "win32":
        wrap(rendezvous, "TCPStore", _store)


def _store(make: Callable[..., Any], *args: Any, **options: Any) -> Any:
    if options.get("is_master") and options.get("host_name") == LOOPBACK:
        with suppress(OSError):  # an earlier store of this process is shared, or torch says that the port is taken
            options["master_listen_fd"] = socket.create_server((LOOPBACK, options["port"])).detach()
    return make(*args, **options)

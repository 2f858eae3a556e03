"""On PYTHONPATH, this logs and blocks every address off this machine that Python code asks for."""

import os
import sys

_LOCAL = {"127.0.0.1", "::1", "localhost", "::ffff:127.0.0.1", os.uname().nodename, None}


def _watch(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.bind"):
        host = arguments[1][0] if isinstance(arguments[1], tuple) else None
    elif event == "socket.getaddrinfo":
        host = arguments[0]
    else:
        return
    # Ray binds the wildcard address for a moment to find a free port, and never listens on it.
    allowed = host in _LOCAL or (event == "socket.bind" and host in ("", "::"))
    with open(os.environ["SOCKET_LOG"], "a") as log:  # noqa: PTH123
        print("local" if allowed else f"OUTSIDE {event} {host}", file=log)
    if not allowed:
        raise OSError(f"{host} is off this machine")


sys.addaudithook(_watch)

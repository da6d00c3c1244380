"""With this directory on PYTHONPATH, every Python process refuses network access beyond loopback.

Each process notes its start, and each refused access, in the file that NETWORK_GUARD_LOG names.
"""

import os
import sys

LOOPBACK = None, "", "localhost", "127.0.0.1", "::1"


def append_log(line):
    with open(os.environ["NETWORK_GUARD_LOG"], "a") as file:
        print(line, file=file)


def refuse_remote_host(event, arguments):
    if event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if host not in LOOPBACK:
        append_log(f"refused {host}")
        raise ConnectionRefusedError(f"the network guard refused {host}")


append_log(f"started {' '.join(sys.orig_argv)!r}")
sys.addaudithook(refuse_remote_host)

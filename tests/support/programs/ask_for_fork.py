"""Stands in for a command of Evalwright's. A warm fork does the work, with this process's streams and environment.

Usage: ask_for_fork.py SOCKET [WORD...]
"""

import json
import os
import socket
import sys

with socket.socket(socket.AF_UNIX) as connection:
    connection.connect(sys.argv[1])
    socket.send_fds(connection, [b"."], [0, 1, 2])
    request = {"words": sys.argv[2:], "cwd": os.getcwd(), "env": dict(os.environ)}  # noqa: PTH109
    connection.sendall(json.dumps(request).encode() + b"\n")
    exit_code = connection.recv(16)
sys.exit(int(exit_code or 1))

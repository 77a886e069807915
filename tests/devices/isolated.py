"""Runs `jobs.py` as two processes. Start it in new network and host-name namespaces."""

import fcntl
import socket
import struct
import subprocess
import sys
from pathlib import Path

SET_FLAGS, UP = 0x8914, 1  # SIOCSIFFLAGS and IFF_UP, from netdevice(7)

if __name__ == "__main__":
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    with socket.socket() as handle:
        fcntl.ioctl(handle, SET_FLAGS, struct.pack("16sH22x", b"lo", UP))
    socket.sethostname("localhost")  # the collectives listen on the address of the host's name
    program = [sys.executable, Path(__file__).with_name("jobs.py")]
    running = [subprocess.Popen([*program, path, str(k)]) for k, path in enumerate(sys.argv[1:])]
    sys.exit(any([process.wait() for process in running]))  # noqa: C419, to wait for them all

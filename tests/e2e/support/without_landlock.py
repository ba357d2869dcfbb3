"""Runs a command as on a kernel that has no Landlock."""

import ctypes
import errno
import os
import struct
import sys

LANDLOCK_CREATE_RULESET: int = 444
PR_SET_SECCOMP: int = 22
PR_SET_NO_NEW_PRIVS: int = 38
FILTER_MODE: int = 2

steps: list[tuple[int, int, int, int]] = [
    (0x20, 0, 0, 0),  # load the call's number
    (0x15, 0, 1, LANDLOCK_CREATE_RULESET),  # skip the next step unless it is this one
    (0x06, 0, 0, 0x50000 | errno.ENOSYS),  # fail it
    (0x06, 0, 0, 0x7FFF0000),  # allow it
]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
program: bytes = struct.pack("HP", len(steps), ctypes.addressof(code))
libc = ctypes.CDLL(None)
assert libc.prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0
assert libc.prctl(PR_SET_SECCOMP, FILTER_MODE, program, 0, 0) == 0
assert libc.syscall(LANDLOCK_CREATE_RULESET, 0, 0, 1) == -1
os.execvp(sys.argv[1], sys.argv[1:])

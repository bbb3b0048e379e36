"""A process that KILL does not remove.

`undead.py child` is the process. `undead.py PID` attaches to it as a debugger, and holds it at its
exit until standard input is closed.
"""

import ctypes
import os
import pathlib
import sys
import time

PR_SET_PTRACER, PTRACE_SEIZE, PTRACE_O_TRACEEXIT = 0x59616D61, 0x4206, 0x40
libc = ctypes.CDLL(None, use_errno=True)

if sys.argv[1] == "child":
    os.setsid()
    libc.prctl(PR_SET_PTRACER, ctypes.c_ulong(-1), 0, 0, 0)
    pathlib.Path("ready").touch()
    time.sleep(900)
else:
    assert libc.ptrace(PTRACE_SEIZE, int(sys.argv[1]), None, ctypes.c_ulong(PTRACE_O_TRACEEXIT)) == 0
    print("attached", flush=True)
    sys.stdin.read()

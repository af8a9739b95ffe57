#!/usr/bin/python3
"""python_loop.py 1 DEPTH: nccl_loop.c without a plugin, under that many frames of an installed package.

The loop stays in C, so that what is measured is the search for the site, and not Python's own speed.
"""

import ctypes
import functools
import sys
from pathlib import Path
from typing import Any

PACKAGE = """
def descend(depth, call):
    return descend(depth - 1, call) if depth > 1 else call()
"""


def main() -> None:
    loop = ctypes.CDLL(str(Path(sys.argv[0]).with_name("nccl_loop.so")))
    arguments = (ctypes.c_char_p * 3)(b"nccl_loop", b"1", b"0")
    scope: dict[str, Any] = {}
    exec(compile(PACKAGE, "/venv/lib/python3/site-packages/torch/distributed/distributed_c10d.py", "exec"), scope)  # noqa: S102
    sys.exit(scope["descend"](int(sys.argv[2]), functools.partial(loop.main, 3, arguments)))


main()

"""All that differs between operating systems. Each system's modules define the same names.

`posix.py` and `linux.py` say what the functions do. Other Unix systems are asked as Linux is, and give fewer answers.
"""

import sys

if sys.platform == "win32":
    from lissom.system import windows_files as files
    from lissom.system.windows import *
else:
    from lissom.system import posix_files as files
    from lissom.system.posix import *

    if sys.platform == "darwin":
        from lissom.system.macos import *
    else:
        from lissom.system.linux import *

__all__ = [
    "CHARGES_FOR_UNTOUCHED_PAGES",
    "UNSEEN_PROCESS",
    "allocate",
    "arm_features",
    "at_fork",
    "block_sigpipe",
    "c_library",
    "data_caches",
    "die_of",
    "files",
    "map_file",
    "release",
    "reserve",
    "trim_heap",
    "unmap",
    "usable_cores",
    "yield_address",
]

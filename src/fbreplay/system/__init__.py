"""What differs between operating systems. `system` is the one that this process runs on."""

import sys

from fbreplay.system.interface import System

if sys.platform == "win32":
    from fbreplay.system.windows import Windows as _ThisSystem
else:
    from fbreplay.system.posix import Posix as _ThisSystem

system: System = _ThisSystem()

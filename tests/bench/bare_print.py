"""The baseline for `print`: walk a segment's operations, check nothing, and write a line for each."""

import struct
import sys
from pathlib import Path

_NAMES = {1: "START", 2: "PREPARE", 3: "COMMIT", 4: "ROLLBACK", 5: "CLEANUP", 6: "SAVE", 7: "RELEASE", 8: "UNDO"}


def main(path: str) -> None:
    data, out = Path(path).read_bytes(), open(1, "w", closefd=False)  # noqa: SIM115
    at, write = 48, out.write
    while at < len(data):
        number, _, _, size = struct.unpack_from("<QHHI", data, at)
        write(f"BLOCK (offset: {at})\n")
        at, end, atoms = at + 16, at + 16 + size, []
        while at < end:
            tag = data[at]
            if tag <= 8:
                write(f"[{number}] {_NAMES[tag]} (offset: {at})\n")
                at += 1
            elif tag == 9:
                atom, length = struct.unpack_from("<II", data, at + 1)
                write(f"[{number}] INSERT {atoms[atom]} (length: {length}) (offset: {at})\n")
                at += 9 + length
            elif tag == 16:
                atoms.append(data[at + 2 : at + 2 + data[at + 1]].decode())
                at += 2 + data[at + 1]
            else:
                raise ValueError(f"The benchmark's segment should have no operation {tag}.")
    out.flush()


if __name__ == "__main__":
    main(sys.argv[1])

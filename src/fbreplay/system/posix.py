"""Linux, and the other POSIX systems."""

import errno
import fcntl
import locale
import os
import re
import select
import shlex
import shutil
import signal
import struct
import subprocess
import sys
import termios
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from fbreplay.system.folders import DEBIAN_ROOTS, listed_in, matching
from fbreplay.system.interface import System

assert sys.platform != "win32"

_USUAL_FOLDERS = (
    "/opt/firebird",
    DEBIAN_ROOTS,
    "/etc/firebird/[4-9].*",
    "/etc/firebird",
    "/usr/lib64/firebird",
    "/usr/lib/firebird",
    "/usr/local/firebird",
    "/usr/local/etc/firebird",
    "/Library/Frameworks/Firebird.framework/Resources",
)
_CLIENT = "libfbclient.so.2"
_OTHER_CLIENTS = (
    f"/usr/local/lib/{_CLIENT}",
    f"/usr/lib/{_CLIENT}",
    "/Library/Frameworks/Firebird.framework/Libraries/libfbclient.dylib",
)


class Posix(System):
    is_windows = False
    superuser = "root"
    temporary_variable = "TMPDIR"
    stop_signals = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

    def open_control(self, path: Path, *, write: bool) -> int:
        """NFS grants the lock only on a descriptor that is open for writing."""
        try:
            return os.open(path, os.O_RDWR)
        except OSError as error:
            if write or error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
                raise
        return os.open(path, os.O_RDONLY)

    def try_lock(self, descriptor: int, *, shared: bool = False) -> bool:
        try:
            fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def is_still_at(self, descriptor: int, path: Path) -> bool:
        return path.exists() and os.path.samestat(os.fstat(descriptor), path.stat())

    def open_to_read(self, path: str | Path, flags: int) -> int:
        return os.open(path, flags)

    def reopen_to_read(self, descriptor: int) -> int:
        return os.open(f"/proc/self/fd/{descriptor}", os.O_RDONLY)

    def read_at(self, descriptor: int, size: int, offset: int) -> bytes:
        return os.pread(descriptor, size, offset)

    def write_at(self, descriptor: int, data: bytes, offset: int) -> int:
        return os.pwrite(descriptor, data, offset)

    def sync_directory(self, path: Path) -> None:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

    def rename(self, path: Path, target: Path) -> None:
        path.replace(target)

    def remove(self, path: Path) -> None:
        path.unlink(missing_ok=True)

    def make_private_directory(self, path: Path, owned_like: Path) -> None:
        path.mkdir(mode=0o700, exist_ok=True)
        if os.geteuid() == 0:
            owner = owned_like.stat()
            with suppress(PermissionError):
                os.chown(path, owner.st_uid, owner.st_gid, follow_symlinks=False)

    def open_private(self, path: str | Path, flags: int, *, for_owner: bool = True) -> int:
        """The directory's owner could have put a link there, which root must not follow."""
        if os.geteuid() != 0 or not for_owner:
            return os.open(path, flags, 0o600)
        descriptor = os.open(path, flags | os.O_NOFOLLOW, 0o600)
        owner = Path(path).parent.stat()
        if owner.st_uid and os.fstat(descriptor).st_nlink == 1:
            with suppress(PermissionError):  # on NFS, root may count as nobody
                os.fchown(descriptor, owner.st_uid, owner.st_gid)
        return descriptor

    def copy_access(self, model: Path, path: Path) -> bool:
        status = model.stat()
        path.chmod(status.st_mode & 0o666)
        if os.geteuid() == 0:
            os.chown(path, status.st_uid, status.st_gid)
        return os.geteuid() in (0, status.st_uid)

    def can_read(self, path: Path) -> bool:
        return os.access(path, os.R_OK)

    def command_to_own(self, folder: Path) -> list[str]:
        return ["chown", "-R", str(os.geteuid()), str(folder)]

    @contextmanager
    def holding_signals(self) -> Iterator[None]:
        before = signal.pthread_sigmask(signal.SIG_BLOCK, self.stop_signals)
        try:
            yield
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)

    def prepare_streams(self) -> None:
        """The client library recodes a database's path for the locale, and so fails on all but ASCII under LC_ALL=C."""
        if locale.setlocale(locale.LC_CTYPE) in ("C", "POSIX"):
            with suppress(locale.Error):
                os.environ["LC_ALL"] = locale.setlocale(locale.LC_CTYPE, "C.UTF-8")

    def is_terminal(self, stream: IO[Any] | None) -> bool:
        return stream is not None and stream.isatty()

    def wait_until_read(self, pipe: int) -> None:
        if sys.platform != "linux":
            return
        poll = select.poll()
        pause = 1
        poll.register(pipe, 0)  # it still reports a reader that has gone
        gone = False
        while struct.unpack("i", fcntl.ioctl(pipe, termios.FIONREAD, b"\0" * 4))[0]:
            if gone:
                raise BrokenPipeError
            gone = bool(poll.poll(pause))
            pause = min(2 * pause, 200)

    def is_closed_pipe(self, error: OSError) -> bool:
        return isinstance(error, BrokenPipeError)

    def command_line(self, words: Sequence[str]) -> str:
        return " ".join(map(_shell_word, words))

    def expand_wildcards(self, path: Path) -> list[Path]:
        return [path]

    def command_to_move_out(self, files: Sequence[Path], folder: Path) -> tuple[list[str], str]:
        target = f"{folder.resolve().parent}{os.sep}"
        taken = any(Path(target, path.name).exists() for path in files)
        return ["mv", "--backup=numbered" if taken else "-n", "--", *map(str, files), target], target

    def installations(self) -> list[Path]:
        return [folder for pattern in _USUAL_FOLDERS for folder in matching(pattern)]

    def client_libraries(self) -> list[Path]:
        roots = [*listed_in("FIREBIRD"), Path("/opt/firebird")]
        folders = [*(root / "lib" for root in roots), *listed_in("LD_LIBRARY_PATH")]
        return [*(folder / _CLIENT for folder in folders), *_known_to_the_loader(), *map(Path, _OTHER_CLIENTS)]


def _known_to_the_loader() -> list[Path]:
    program = shutil.which("ldconfig", path="/sbin:/usr/sbin")
    if program is None:
        return []
    listing = subprocess.run([program, "-p"], capture_output=True, check=False).stdout
    return [Path(name) for name in re.findall(rf"\s{re.escape(_CLIENT)} .* => (.*)", os.fsdecode(listing))]


def _shell_word(word: str) -> str:
    if _shows_as_it_is(word):
        return shlex.quote(word)
    spelled = (chr(byte) if 32 <= byte < 127 and byte not in b"'\\" else f"\\x{byte:02x}" for byte in os.fsencode(word))
    return "$'" + "".join(spelled) + "'"


def _shows_as_it_is(word: str) -> bool:
    try:
        word.encode(sys.stdout.encoding or "ascii")
    except UnicodeError:
        return False
    return word.isprintable()

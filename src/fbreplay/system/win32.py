"""The Win32 calls that Python's own library does not offer."""

import ctypes
import msvcrt
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes.wintypes import BOOL, DWORD, HANDLE, LPCWSTR, LPVOID, LPWSTR
from pathlib import Path
from typing import Any

from fbreplay.system.interface import InUseError

assert sys.platform == "win32"

READ = 0x8000_0000
WRITE = 0x4000_0000
SHARE_READ = 1
SHARE_WRITE = 2
SHARE_ALL = 7
"""Reading, writing and deleting."""
ALSO_DIRECTORY = 0x0200_0000
ACCESS_DENIED = 5
SHARING_VIOLATION = 32

_LOCK_VIOLATION = 33
_DELETE_PENDING = 0xC000_0056
_INVALID_HANDLE = HANDLE(-1).value
_CREATE_NEW = 1
_OPEN_EXISTING = 3
_REPLACE_AND_FLUSH = 1 | 8
_DO_NOT_WAIT = 1
_EXCLUSIVE = 2
_OWNER = 1
_ACCESS_LIST = 4
_TOKEN_QUERY = 8
_TOKEN_USER = 1


class _SecurityAttributes(ctypes.Structure):
    _fields_ = (("size", DWORD), ("descriptor", LPVOID), ("inherit", BOOL))


class _Overlapped(ctypes.Structure):
    _fields_ = (("reserved", LPVOID * 2), ("offset", ctypes.c_uint64), ("event", HANDLE))


def _bind(library: str, name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.WINFUNCTYPE(result, *arguments, use_last_error=True)((name, getattr(ctypes.windll, library)))


_create_file = _bind("kernel32", "CreateFileW", HANDLE, LPCWSTR, DWORD, DWORD, LPVOID, DWORD, DWORD, HANDLE)
_reopen_file = _bind("kernel32", "ReOpenFile", HANDLE, HANDLE, DWORD, DWORD, DWORD)
_close_handle = _bind("kernel32", "CloseHandle", BOOL, HANDLE)
_create_directory = _bind("kernel32", "CreateDirectoryW", BOOL, LPCWSTR, LPVOID)
_move_file = _bind("kernel32", "MoveFileExW", BOOL, LPCWSTR, LPCWSTR, DWORD)
_delete_file = _bind("kernel32", "DeleteFileW", BOOL, LPCWSTR)
_lock_file = _bind("kernel32", "LockFileEx", BOOL, HANDLE, DWORD, DWORD, DWORD, DWORD, LPVOID)
_free = _bind("kernel32", "LocalFree", LPVOID, LPVOID)
_this_process = _bind("kernel32", "GetCurrentProcess", HANDLE)
_console_code_page = _bind("kernel32", "GetConsoleOutputCP", DWORD)
_console_mode = _bind("kernel32", "GetConsoleMode", BOOL, HANDLE, LPVOID)
_last_status = _bind("ntdll", "RtlGetLastNtStatus", DWORD)
_open_token = _bind("advapi32", "OpenProcessToken", BOOL, HANDLE, DWORD, LPVOID)
_read_token = _bind("advapi32", "GetTokenInformation", BOOL, HANDLE, DWORD, LPVOID, DWORD, LPVOID)
_spell_account = _bind("advapi32", "ConvertSidToStringSidW", BOOL, LPVOID, LPVOID)
_get_security = _bind("advapi32", "GetFileSecurityW", BOOL, LPCWSTR, DWORD, LPVOID, DWORD, LPVOID)
_set_security = _bind("advapi32", "SetFileSecurityW", BOOL, LPCWSTR, DWORD, LPVOID)
_get_owner = _bind("advapi32", "GetSecurityDescriptorOwner", BOOL, LPVOID, LPVOID, LPVOID)
_parse_security = _bind(
    "advapi32", "ConvertStringSecurityDescriptorToSecurityDescriptorW", BOOL, LPCWSTR, DWORD, LPVOID, LPVOID
)


def _last_error(path: str | Path | None = None) -> OSError:
    code = ctypes.get_last_error()
    if code == SHARING_VIOLATION and path:
        return InUseError(path)
    return OSError(None, ctypes.FormatError(code).rstrip("."), path and str(path), code)


def _check(succeeded: int, path: str | Path | None = None) -> None:
    if not succeeded:
        raise _last_error(path)


def open_file(path: str | Path, access: int, share: int, flags: int = 0) -> int:
    """Returns a descriptor. A file that is deleted, but that someone still has open, counts as gone."""
    handle = _create_file(str(path), access, share, None, _OPEN_EXISTING, flags, None)
    if handle == _INVALID_HANDLE:
        if _last_status() == _DELETE_PENDING and ctypes.get_last_error() == ACCESS_DENIED:
            ctypes.set_last_error(2)
        raise _last_error(path)
    return msvcrt.open_osfhandle(handle, os.O_NOINHERIT)


def reopen_to_read(descriptor: int) -> int:
    handle = _reopen_file(msvcrt.get_osfhandle(descriptor), READ, SHARE_ALL, 0)
    _check(handle != _INVALID_HANDLE)
    return msvcrt.open_osfhandle(handle, os.O_NOINHERIT)


def lock_byte(descriptor: int, offset: int, *, shared: bool) -> bool:
    """False if another has it."""
    mode = _DO_NOT_WAIT if shared else _DO_NOT_WAIT | _EXCLUSIVE
    locked = _lock_file(msvcrt.get_osfhandle(descriptor), mode, 0, 1, 0, ctypes.byref(_Overlapped(offset=offset)))
    _check(locked or ctypes.get_last_error() == _LOCK_VIOLATION)
    return bool(locked)


def move(path: Path, target: Path) -> None:
    _check(_move_file(str(path), str(target), _REPLACE_AND_FLUSH), target)


def delete(path: Path) -> None:
    _check(_delete_file(str(path)), path)


def is_console(descriptor: int) -> bool:
    return bool(_console_mode(msvcrt.get_osfhandle(descriptor), ctypes.byref(DWORD())))


def console_code_page() -> int:
    """0 if the process has no console."""
    return int(_console_code_page())


def create_file(path: str | Path, security: str) -> None:
    """An empty one, with this security descriptor, which is given as SDDL."""
    with _attributes(security) as attributes:
        handle = _create_file(str(path), WRITE, SHARE_ALL, attributes, _CREATE_NEW, 0, None)
        _check(handle != _INVALID_HANDLE, path)
    _close_handle(handle)


def create_directory(path: Path, security: str) -> None:
    with _attributes(security) as attributes:
        _check(_create_directory(str(path), attributes), path)


@contextmanager
def _attributes(security: str) -> Iterator[object]:
    descriptor = LPVOID()
    _check(_parse_security(security, 1, ctypes.byref(descriptor), None))
    try:
        yield ctypes.byref(_SecurityAttributes(ctypes.sizeof(_SecurityAttributes), descriptor, False))
    finally:
        _free(descriptor)


def copy_access_list(model: Path, path: Path) -> None:
    _check(_set_security(str(path), _ACCESS_LIST, _security_of(model, _ACCESS_LIST)), path)


def _security_of(path: Path, part: int) -> object:
    size = DWORD()
    _get_security(str(path), part, None, 0, ctypes.byref(size))
    descriptor = ctypes.create_string_buffer(size.value)
    _check(_get_security(str(path), part, descriptor, size, ctypes.byref(size)), path)
    return descriptor


def owner_of(path: Path) -> str:
    """The SID of a file's owner."""
    descriptor = _security_of(path, _OWNER)
    owner = LPVOID()
    _check(_get_owner(descriptor, ctypes.byref(owner), ctypes.byref(BOOL())), path)
    return _spelled(owner)


def this_account() -> str:
    """The SID of the user who runs this process."""
    token = HANDLE()
    _check(_open_token(_this_process(), _TOKEN_QUERY, ctypes.byref(token)))
    try:
        user = (LPVOID * 32)()  # a pointer to the SID, and room for the SID itself
        _check(_read_token(token, _TOKEN_USER, user, ctypes.sizeof(user), ctypes.byref(DWORD())))
        return _spelled(user[0])
    finally:
        _close_handle(token)


def _spelled(account: object) -> str:
    text = LPWSTR()
    _check(_spell_account(account, ctypes.byref(text)))
    try:
        return str(text.value)
    finally:
        _free(text)

"""The engine's errors, sorted by what can be done about them. Importing this does not load the client library."""

from collections.abc import Sequence

from fbreplay.errors import UnavailableError

FOREIGN_KEY = 335544466
UNIQUE_KEY = {335544665, 335544349}
NO_PRIVILEGE = {335544352, 335544788, 335545112}
LOGIN = {335544472, 335545106}
IN_LIMBO = 335544459
SHUT_DOWN = 335544528
ATTACHMENT_ENDED = 335544856
FILE_LOCKED = 335545107
_BAD_VALUE = {335544321, 335544334, 335544606, 335544849}  # arithmetic, conversion, expression, malformed string
ALARM = "fbreplay: alarm"
"""The text that `takeover.guard` fails to convert to a number. A block cannot raise an error in any other way."""
_LOCKS = {335544336, 335544345, 335544451, 335544453, 335544510, 335545096}
_REJECTED = 335544421  # also what a connection gives that is cut during its handshake
_NETWORK = {335544721, 335544726, 335544727, 335544741, 335544648}
_LOST = {_REJECTED, ATTACHMENT_ENDED, *_NETWORK, 335544324, 335544794, 335544375}


class EngineError(UnavailableError):
    """An error from Firebird. `codes` are its GDS codes, and `names` the texts that it put into the message."""

    def __init__(self, message: str, codes: Sequence[int], names: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.codes = tuple(codes)
        self.names = tuple(names)

    @property
    def is_foreign_key(self) -> bool:
        return self.codes[:1] == (FOREIGN_KEY,)

    @property
    def is_unique_key(self) -> bool:
        return bool(UNIQUE_KEY.intersection(self.codes[:1]))

    @property
    def is_alarm(self) -> bool:
        return ALARM in self.names[:1]

    @property
    def can_be_undone(self) -> bool:
        """After any other error the engine keeps the row's blobs, and can attach one to the wrong row."""
        return self.is_foreign_key or self.is_unique_key or self.is_alarm

    @property
    def is_bad_value(self) -> bool:
        return bool(_BAD_VALUE.intersection(self.codes))

    @property
    def constraint(self) -> str | None:
        return self.names[0] if self.names and (self.is_foreign_key or self.is_unique_key) else None


class LockConflictError(EngineError):
    """Another transaction holds the row or table."""


class ConnectionLostError(EngineError):
    """The server is gone, or has ended the attachment."""


def stale_key_error() -> LockConflictError:
    """Like a lock, this is the doing of another transaction, and ends with it."""
    message = (
        "The index still leads from this key to a row that had it earlier, and the engine would mix up the two rows. "
        "End the replica's old transactions, and run gfix -sweep on the replica."
    )
    return LockConflictError(message, ())


def engine_error(message: str, codes: Sequence[int], names: Sequence[str] = ()) -> EngineError:
    if _LOST.intersection(codes):
        lost = ConnectionLostError(message, codes, names)
        lost.hint = "Check that the Firebird server is running, then run the same command again."
        return lost
    return (LockConflictError if _LOCKS.intersection(codes) else EngineError)(message, codes, names)

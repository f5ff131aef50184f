"""An exception for each of the library's statuses."""


class Error(Exception):
    """The base of all Halyard's errors. rank is the rank at fault, or None."""

    __module__ = "halyard"

    def __init__(self, message: str, rank: int | None = None) -> None:
        super().__init__(message)
        self.rank = rank

    def __init_subclass__(cls) -> None:
        if cls.__module__ == __name__:
            cls.__module__ = "halyard"


class FailedError(Error, RuntimeError):
    """A failure of no other class."""


class InvalidArgumentError(Error, ValueError):
    """An argument is refused. The call has not begun."""


class ClosedError(Error, ValueError):
    """The object, or one that it depends on, is closed."""


class StaleHandleError(ClosedError):
    """The library no longer knows the object, as when another thread has just closed it."""


class NotSupportedError(Error, NotImplementedError):
    """The device, its library or the machine lacks what the call needs."""


class OutOfMemoryError(Error, MemoryError):
    """Memory, addresses or file descriptors ran out."""


class BusyError(Error, RuntimeError):
    """Work is still in flight. The call may be tried again."""


class CancelledError(Error, RuntimeError):
    """The operation was cancelled."""


class StaleKeyError(Error, LookupError):
    """The key's region or grant is closed, or belongs to another engine than the peer."""


class DeviceLostError(Error, RuntimeError):
    """The GPU fails all work until the process restarts."""


class PeerLostError(Error, ConnectionError):
    """The peer or rank has ended or cannot be reached."""


class ConnectionInterruptedError(Error, ConnectionError):
    """The connection broke, but the peer has answered since. The transfer may be posted again."""


class TooSmallError(Error, ValueError):
    """The result does not fit."""


class ForkedError(Error, RuntimeError):
    """This process was forked after Halyard's first use."""


class AbortedError(Error, RuntimeError):
    """Some rank gave up, or the ranks' calls differ. The communicator has failed on all."""


class TimedOutError(Error, TimeoutError):
    """The time ran out. A collective that had begun has failed on all ranks; other work goes on."""


BY_STATUS: dict[int, type[Error]] = {
    -1: FailedError,
    -2: InvalidArgumentError,
    -3: StaleHandleError,
    -4: NotSupportedError,
    -5: OutOfMemoryError,
    -6: ClosedError,
    -7: BusyError,
    -8: CancelledError,
    -9: StaleKeyError,
    -10: DeviceLostError,
    -11: PeerLostError,
    -12: ConnectionInterruptedError,
    -13: TooSmallError,
    -14: ForkedError,
    -15: AbortedError,
    -16: TimedOutError,
}

"""The channel, its session, and the handles that are leased to the session."""

import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

import grpc

from quarkd.daemon import PrivateDaemon
from quarkd.errors import QuarkdError, UnavailableError, make_error
from quarkd.progress import Reporter, reporting
from quarkd.v1 import data_pb2, service_pb2, service_pb2_grpc

Request = TypeVar("Request")
Response = TypeVar("Response")
Self = TypeVar("Self", bound="Handle")

_CHANNEL_OPTIONS = [
    ("grpc.enable_retries", 0),  # Retries would keep a copy of all that is uploaded.
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),
]


class Connection:
    def __init__(self, target: str | PrivateDaemon, progress: bool | Reporter) -> None:
        self.daemon = None if isinstance(target, str) else target
        self.address = target if isinstance(target, str) else target.address
        self._progress = progress
        self._closed = False
        self._abandoned: SimpleQueue[str] = SimpleQueue()
        self._channel = grpc.insecure_channel(self.address, _CHANNEL_OPTIONS)
        self._stub = service_pb2_grpc.QuarkdStub(self._channel)
        try:
            with self.calling() as stub:
                # While this call is open, the daemon keeps the session's handles.
                self._session = stub.OpenSession(service_pb2.OpenSessionRequest())
                self.lease = data_pb2.Lease(session=next(self._session).handle)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._closed = True
        self._channel.close()
        if self.daemon:
            self.daemon.close()

    def reporting(self) -> AbstractContextManager[Reporter]:
        return reporting(self._progress)

    @contextmanager
    def calling(self) -> Iterator[service_pb2_grpc.QuarkdStub]:
        """Gives the stub, and turns gRPC's errors into this package's."""
        if self._closed:
            raise UnavailableError("the client is closed")
        try:
            if handles := list(self._take_abandoned()):
                self._stub.Release(service_pb2.Handles(handles=handles))
            yield self._stub
        except grpc.RpcError as error:
            message = error.details() or error.code().name
            if error.code() == grpc.StatusCode.UNAVAILABLE:
                message = f"cannot reach the daemon at {self.address}: {message}"
            raise make_error(error.code(), message) from None

    def abandon(self, handle: str) -> None:
        """Releases a handle before the next call. Safe inside the garbage collector."""
        self._abandoned.put(handle)

    def _take_abandoned(self) -> Iterator[str]:
        with suppress(Empty):
            while True:
                yield self._abandoned.get_nowait()

    def release(self, handles: Iterable[str]) -> None:
        """Never fails: a daemon that cannot be reached frees the handles by itself."""
        for handle in handles:
            self.abandon(handle)
        with suppress(QuarkdError), self.calling():
            pass


@contextmanager
def cancelling(call: Any) -> Iterator[Any]:
    """Cancels a streaming call that is left early, as by Ctrl-C."""
    try:
        yield call
    finally:
        call.cancel()


def upload(
    method: Callable[[Iterator[Request]], Response], requests: Iterator[Request]
) -> Response:
    """Calls a client-streaming method. gRPC would swallow an exception from `requests`."""
    failures: list[Exception] = []

    def guarded() -> Iterator[Request]:
        try:
            yield from requests
        except Exception as failure:
            failures.append(failure)

    try:
        return method(guarded())
    finally:
        if failures:
            raise failures[0] from None


class Handle:
    """Something held in the daemon until it is released, dropped, or its client is closed."""

    def __init__(self, connection: Connection, handle: str, *, owned: bool = True) -> None:
        self._connection = connection
        self.handle = handle
        if owned:
            weakref.finalize(self, connection.abandon, handle)

    def release(self) -> None:
        self._connection.release([self.handle])

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()

"""Connecting to a daemon, and getting gauge fields into it."""

import os
import stat
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from quarkd import _messages, _transfer
from quarkd._connection import Connection, cancelling, upload
from quarkd.daemon import PrivateDaemon, find_own_daemon
from quarkd.errors import DataLossError, InvalidArgumentError
from quarkd.gauge import Gauge
from quarkd.progress import Progress, Reporter
from quarkd.results import DaemonStatus, GaugeInfo
from quarkd.v1 import data_pb2, service_pb2


def connect(
    server: str | None = None, *, backend: str | None = None, progress: bool | Reporter = True
) -> "Client":
    """Connects to `server` (unix:PATH or HOST:PORT), else $QUARKD_SERVER, else the user's own
    daemon at the default socket, else a private daemon that ends with the client.

    A `backend` (auto, cpu, cuda or emulated) forces a private daemon. `progress` shows a bar on
    standard error once work has lasted a second; it may also be a function of a Progress.
    """
    if backend:
        if server:
            raise InvalidArgumentError("a backend starts a private daemon, so give no server")
        return Client(Connection(PrivateDaemon("--backend", backend), progress))
    target = server or os.environ.get("QUARKD_SERVER") or find_own_daemon() or PrivateDaemon()
    return Client(Connection(target, progress))


class Client:
    """A connection from `connect`. Closing it frees all that it holds in the daemon.

    It is a context manager. Threads may share it; a forked process may not.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.address = connection.address

    def close(self) -> None:
        self._connection.close()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def status(self) -> DaemonStatus:
        with self._connection.calling() as stub:
            return _messages.decode_status(stub.GetStatus(service_pb2.GetStatusRequest()))

    def load_gauge(
        self,
        path: str | os.PathLike[str],
        *,
        dims: Sequence[int] | None = None,
        reunitarise: bool = False,
        ignore_checksum: bool = False,
        ignore_unitarity: bool = False,
    ) -> Gauge:
        """Uploads an ILDG, SciDAC, NERSC, MILC or openQCD file, which the daemon verifies.

        `dims` (X, Y, Z, T) is for a file that does not state its extents.
        """
        header = self._header(
            dims,
            reunitarise=reunitarise,
            ignore_checksum=ignore_checksum,
            ignore_unitarity=ignore_unitarity,
        )
        with self._connection.calling() as stub:
            return Gauge(self._connection, self._send_file(stub.UploadGauge, Path(path), header))

    def inspect(
        self,
        path: str | os.PathLike[str],
        *,
        dims: Sequence[int] | None = None,
        reunitarise: bool = False,
        ignore_checksum: bool = False,
        ignore_unitarity: bool = False,
    ) -> GaugeInfo:
        """Reads a file as `load_gauge` does, but the daemon keeps nothing."""
        header = self._header(
            dims,
            reunitarise=reunitarise,
            ignore_checksum=ignore_checksum,
            ignore_unitarity=ignore_unitarity,
        )
        with self._connection.calling() as stub:
            info = self._send_file(stub.InspectGauge, Path(path), header)
        return _messages.decode_gauge_info(info)

    def upload_gauge(
        self, links: ArrayLike, *, reunitarise: bool = False, ignore_unitarity: bool = False
    ) -> Gauge:
        """Uploads links of the shape (T,Z,Y,X,mu,3,3), with mu in the order x, y, z, t."""
        array = np.asarray(links)
        if array.shape[4:] != (4, 3, 3):
            raise InvalidArgumentError(
                f"the links have the shape {array.shape}; it must be (T,Z,Y,X,4,3,3)"
            )
        header = self._header(None, reunitarise=reunitarise, ignore_unitarity=ignore_unitarity)
        with self._connection.calling() as stub, self._connection.reporting() as report:
            requests = _transfer.array_messages(data_pb2.UploadGaugeRequest, header, array, report)
            return Gauge(self._connection, upload(stub.UploadGauge, requests))

    def generate_gauge(
        self,
        dims: Sequence[int],
        beta: float,
        seed: int = 1,
        *,
        sweeps: int | None = None,
        overrelaxation: int | None = None,
    ) -> Gauge:
        """Makes a quenched field of extents (X, Y, Z, T). The same arguments give the same links.

        A sweep is a heatbath pass and some `overrelaxation` passes. The defaults thermalise.
        """
        request = data_pb2.GenerateGaugeRequest(
            dims=_messages.four_integers("dims", dims),
            beta=beta,
            seed=seed,
            sweeps=sweeps,
            overrelaxation=overrelaxation,
            lease=self._connection.lease,
        )
        with (
            self._connection.calling() as stub,
            self._connection.reporting() as report,
            cancelling(stub.GenerateGauge(request)) as events,
        ):
            for event in events:
                if event.HasField("gauge"):
                    return Gauge(self._connection, event.gauge)
                done, total = event.progress.sweeps_done, event.progress.sweeps
                report(Progress("generate", done / max(total, 1), f"sweep {done}/{total}"))
        raise DataLossError("the daemon sent no gauge field")

    def _header(self, dims: Sequence[int] | None, **options: bool) -> data_pb2.GaugeHeader:
        extents = None if dims is None else _messages.four_integers("dims", dims)
        return data_pb2.GaugeHeader(
            options=data_pb2.LoadOptions(dims=extents, **options), lease=self._connection.lease
        )

    def _send_file(self, method: Any, path: Path, header: data_pb2.GaugeHeader) -> Any:
        if not stat.S_ISREG(path.stat().st_mode):
            raise InvalidArgumentError(f"{path} is not a regular file")
        with path.open("rb") as file, self._connection.reporting() as report:
            return upload(method, _transfer.file_messages(header, file, report))

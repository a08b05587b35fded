"""A gauge field in the daemon, and the solves on it."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike, NDArray

from quarkd import _messages, _transfer
from quarkd._connection import Connection, Handle, cancelling, upload
from quarkd.errors import InvalidArgumentError
from quarkd.job import Job, follow
from quarkd.options import Point, Solver, Wilson
from quarkd.progress import Reporter, share_of
from quarkd.results import ComplexArray, Result
from quarkd.v1 import data_pb2, solve_pb2

Source = Point | NDArray[Any]
Sources = Source | Sequence[Source]

_FILE_FORMATS = {"ildg": data_pb2.GAUGE_FORMAT_ILDG, "nersc": data_pb2.GAUGE_FORMAT_NERSC}
_AUTO = Solver()


class Gauge(Handle):
    """A gauge field that the daemon holds. It is a context manager.

    After its release the daemon keeps the operators and setups cached while it has room, and they
    serve anyone who loads the same links.
    """

    def __init__(self, connection: Connection, message: data_pb2.Gauge) -> None:
        super().__init__(connection, message.handle)
        self.info = _messages.decode_gauge_info(message.info)
        self.dims = self.info.dims
        """(X, Y, Z, T)."""
        self.fermion_shape = (*reversed(self.dims), 4, 3)
        """The shape of a source or a solution: (T, Z, Y, X, spin, colour)."""

    def __repr__(self) -> str:
        return f"<quarkd.Gauge {self.dims}, plaquette {self.info.plaquette:.6f}>"

    def propagator(
        self,
        dirac: Wilson,
        site: Sequence[int] = (0, 0, 0, 0),
        solver: Solver = _AUTO,
        *,
        fetch: bool = True,
        dtype: DTypeLike = np.complex128,
    ) -> Result:
        """Solves for the 12 columns of a point source at (x, y, z, t).

        The array is (T,Z,Y,X, sink spin, source spin, sink colour, source colour). With
        `fetch=False` there is none, and only the pion correlator and the statuses travel.
        """
        if not fetch:
            return self.solve(dirac, Point(site), solver, fetch=False)
        with self.submit(dirac, Point(site), solver) as job:
            return job.propagator(dtype=dtype)

    def solve(
        self,
        dirac: Wilson,
        sources: Sources,
        solver: Solver = _AUTO,
        *,
        fetch: bool = True,
        dtype: DTypeLike = np.complex128,
        check: bool = True,
    ) -> Result:
        """Solves M x = b for every column of `sources`, as one batch.

        A source is a Point, an array of `fermion_shape`, or a stack of such arrays. The result's
        array is (column,T,Z,Y,X,spin,colour), but lacks the first axis if `sources` is one plain
        array. With `check=False` a failed column raises nothing: see `Result.columns`.
        """
        wire = _transfer.output_dtype(dtype)
        with self._request(dirac, sources, solver) as request:
            request.discard_solutions = not fetch
            request.precision = _transfer.precision(wire)
            count = sum(len(source.point.components) or 1 for source in request.sources)
            out = np.empty((count, *self.fermion_shape), wire) if fetch else None
            with (
                self._connection.calling() as stub,
                self._connection.reporting() as report,
                cancelling(stub.Solve(request)) as events,
            ):
                result = follow(events, self.dims[3], report, out)
        if out is not None and isinstance(sources, np.ndarray) and sources.ndim == 6:
            result = Result(result.columns, result.summary, result.error, out[0])
        if check:
            result.check()
        return result

    def submit(
        self, dirac: Wilson, sources: Sources, solver: Solver = _AUTO, *, lease: float | None = None
    ) -> Job:
        """Starts what `solve` does, and returns as soon as the daemon has accepted it.

        With a `lease`, the job outlives this client until it has gone unused for that many seconds.
        """
        terms = self._connection.lease if lease is None else data_pb2.Lease(seconds=lease)
        with self._request(dirac, sources, solver) as request, self._connection.calling() as stub:
            job = stub.SubmitJob(solve_pb2.SubmitJobRequest(solve=request, lease=terms))
        return Job(self._connection, job.handle, self.dims, owned=lease is None)

    def job(self, handle: str) -> Job:
        """Picks up a job on these links by its `handle`, perhaps from another process."""
        return Job(self._connection, handle, self.dims, owned=False)

    def links(self, dtype: DTypeLike = np.complex128) -> ComplexArray:
        """The links as (T,Z,Y,X,mu,3,3), with mu in the order x, y, z, t."""
        out: ComplexArray = np.empty((*self.fermion_shape, 3), _transfer.output_dtype(dtype))
        with (
            self._export(data_pb2.GAUGE_FORMAT_ARRAY, dtype) as chunks,
            self._connection.reporting() as report,
        ):
            _transfer.read_array(chunks, out, report)
        return out

    def save(
        self,
        path: str | os.PathLike[str],
        format: Literal["ildg", "nersc"] | None = None,
        dtype: DTypeLike = np.complex128,
    ) -> None:
        """Writes a gauge file, whole or not at all. The default is ILDG, or NERSC for *.nersc."""
        format = format or ("nersc" if Path(path).suffix == ".nersc" else "ildg")
        if format not in _FILE_FORMATS:
            raise InvalidArgumentError(f"cannot write the format {format!r}; choose ildg or nersc")
        with (
            _transfer.atomic_file(Path(path)) as file,
            self._export(_FILE_FORMATS[format], dtype) as chunks,
        ):
            for chunk in chunks:
                file.write(_transfer.verified(chunk, file.tell()))

    @contextmanager
    def _export(
        self, format: "data_pb2.GaugeFormat.ValueType", dtype: DTypeLike
    ) -> Iterator[Iterator[data_pb2.Chunk]]:
        precision = _transfer.precision(_transfer.output_dtype(dtype))
        request = data_pb2.ExportGaugeRequest(gauge=self.handle, format=format, precision=precision)
        with self._connection.calling() as stub, cancelling(stub.ExportGauge(request)) as chunks:
            yield chunks

    @contextmanager
    def _request(
        self, dirac: Wilson, sources: Sources, solver: Solver
    ) -> Iterator[solve_pb2.SolveRequest]:
        """Checks everything, uploads the array sources, and releases them afterwards."""
        request = solve_pb2.SolveRequest(
            gauge=self.handle,
            dirac=_messages.encode_operator(dirac),
            solver=_messages.encode_solver(solver),
            timeout_seconds=solver.timeout or 0,
        )
        parts = list(self._split(sources))
        try:
            with self._connection.reporting() as report:
                for index, part in enumerate(parts):
                    if isinstance(part, solve_pb2.PointSource):
                        request.sources.add(point=part)
                    else:
                        share = share_of(report, index, len(parts))
                        request.sources.add(field=self._upload_field(part, share))
            yield request
        finally:
            self._connection.release(source.field for source in request.sources if source.field)

    def _split(self, sources: Sources) -> Iterator[solve_pb2.PointSource | NDArray[Any]]:
        for source in sources if isinstance(sources, Sequence) else [sources]:
            if isinstance(source, Point):
                yield _messages.encode_point(source)
                continue
            array = np.asarray(source)
            if array.shape == self.fermion_shape:
                yield array
            elif array.shape[1:] == self.fermion_shape:
                yield from array
            else:
                raise InvalidArgumentError(
                    f"a source has the shape {array.shape}; on this lattice it must be "
                    f"(T,Z,Y,X,spin,colour) = {self.fermion_shape}, or a stack of those"
                )

    def _upload_field(self, array: NDArray[Any], report: Reporter) -> str:
        header = data_pb2.FieldHeader(lease=self._connection.lease)
        requests = _transfer.array_messages(data_pb2.UploadFieldRequest, header, array, report)
        with self._connection.calling() as stub:
            field: data_pb2.Field = upload(stub.UploadField, requests)
        return field.handle

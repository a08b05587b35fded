"""Jobs: following their events and fetching their solutions."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
from numpy.typing import DTypeLike

from quarkd import _messages, _transfer
from quarkd._connection import Connection, Handle, cancelling
from quarkd.errors import DataLossError, InvalidArgumentError
from quarkd.options import Block
from quarkd.progress import Reporter
from quarkd.results import Column, ComplexArray, Result
from quarkd.v1 import data_pb2, solve_pb2


def follow(
    events: Iterable[solve_pb2.JobEvent],
    time_extent: int,
    report: Reporter,
    solutions: ComplexArray | None = None,
) -> Result:
    """Reads a job's events up to its summary, and puts column i's solution in `solutions[i]`."""
    columns: dict[int, Column] = {}
    received: dict[int, int] = {}
    for event in events:
        kind = event.WhichOneof("event")
        if kind == "progress":
            report(_messages.decode_progress(event.progress))
        elif kind == "column":
            columns[event.column.column] = _messages.decode_column(event.column, time_extent)
        elif kind == "solution" and solutions is not None:
            index = event.solution.column
            start = received.get(index, 0)
            data = _transfer.verified(event.solution.chunk, start)
            received[index] = start + len(data)
            _transfer.bytes_of(solutions[index])[start : received[index]] = data
        elif kind == "summary":
            for index, solution in enumerate(() if solutions is None else solutions):
                if not columns[index].ok:
                    solution[...] = np.nan
                elif received.get(index) != solution.nbytes:
                    raise DataLossError(f"the solution of column {index} arrived incomplete")
            return Result(
                tuple(columns[index] for index in sorted(columns)),
                _messages.decode_summary(event.summary),
                _messages.decode_outcome(event.summary.outcome),
                solutions,
            )
    raise DataLossError("the job's events ended without a summary")


class Job(Handle):
    """A solve that runs in the background. The daemon holds its solutions until it is released.

    Releasing a job also stops it. It is a context manager.
    """

    def __init__(
        self, connection: Connection, handle: str, dims: Sequence[int], *, owned: bool
    ) -> None:
        super().__init__(connection, handle, owned=owned)
        self._dims = tuple(dims)

    def wait(self, *, check: bool = True) -> Result:
        """Waits for the end, and returns a result with no array. `check` raises its error."""
        with (
            self._connection.calling() as stub,
            self._connection.reporting() as report,
            cancelling(stub.WatchJob(solve_pb2.JobRequest(job=self.handle))) as events,
        ):
            result = follow(events, self._dims[3], report)
        if check:
            result.check()
        return result

    def cancel(self) -> None:
        """Stops the job. Columns that have finished can still be fetched."""
        with self._connection.calling() as stub:
            stub.CancelJob(solve_pb2.JobRequest(job=self.handle))

    def solution(
        self, column: int, *, block: Block | None = None, dtype: DTypeLike = np.complex128
    ) -> ComplexArray:
        """Waits for one column, and returns its solution on `block` as (T,Z,Y,X,spin,colour)."""
        out = self._allocate(block, (4, 3), dtype)
        with (
            self._connection.calling() as stub,
            self._connection.reporting() as report,
            cancelling(stub.FetchSolution(self._fetch_request(column, block, out))) as chunks,
        ):
            _transfer.read_array(chunks, out, report)
        return out

    def propagator(self, *, block: Block | None = None, dtype: DTypeLike = np.complex128) -> Result:
        """Waits for a job of 12 columns, ordered by spin and then colour, and fetches them.

        The array is (T,Z,Y,X, sink spin, source spin, sink colour, source colour).
        """
        out = self._allocate(block, (4, 4, 3, 3), dtype)
        result = self.wait()
        if len(result.columns) != 12:
            raise InvalidArgumentError(
                f"a propagator has 12 columns, but this job has {len(result.columns)}"
            )
        requests = [self._fetch_request(column, block, out) for column in range(12)]
        with (
            self._connection.calling() as stub,
            self._connection.reporting() as report,
            ExitStack() as calls,
        ):
            columns = [calls.enter_context(cancelling(stub.FetchSolution(r))) for r in requests]
            _transfer.read_propagator(columns, out, report)
        return replace(result, _array=out)

    def _allocate(
        self, block: Block | None, site: tuple[int, ...], dtype: DTypeLike
    ) -> ComplexArray:
        extent = _messages.four_integers("extent", block.extent) if block else self._dims
        if not all(0 < size <= limit for size, limit in zip(extent, self._dims, strict=True)):
            raise InvalidArgumentError(f"the extent {extent} does not fit the lattice {self._dims}")
        return np.empty((*reversed(extent), *site), _transfer.output_dtype(dtype))

    def _fetch_request(
        self, column: int, block: Block | None, out: ComplexArray
    ) -> solve_pb2.FetchSolutionRequest:
        origin = _messages.four_integers("origin", block.origin) if block else [0, 0, 0, 0]
        return solve_pb2.FetchSolutionRequest(
            job=self.handle,
            column=column,
            precision=_transfer.precision(out.dtype),
            block=data_pb2.Block(origin=origin, extent=out.shape[3::-1]),
        )

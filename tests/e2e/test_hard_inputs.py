"""Inputs that break solvers. After each test the fixtures check for leaks and do a plain solve."""

from pathlib import Path
from typing import Any

import numpy as np
import pytest

import numpy_dirac
import quarkd
from numpy_dirac import Array
from support import (
    CLOVER,
    ONE_COLUMN,
    assert_close,
    endless_setup,
    fresh_client,
    noise,
    solve_and_verify,
)

every_method = pytest.mark.parametrize("method", ["mg", "bicgstab", "cg", "gcr"])


@every_method
def test_zero_and_one_parity_sources(gauge: quarkd.Gauge, links: Array, method: Any) -> None:
    solver, full, zero = quarkd.Solver(method), noise(gauge), np.zeros(gauge.fermion_shape)
    odd = np.indices(full.shape[:4]).sum(axis=0)[..., None, None] % 2
    sources = [zero, full, full * odd, full * (1 - odd)]
    assert not gauge.solve(CLOVER, zero, solver).array.any()
    result = gauge.solve(CLOVER, sources, solver)
    assert not result.array[0].any()
    assert (result.columns[0].iterations, result.columns[0].residual) == (0, 0)
    for source, solution in zip(sources[1:], result.array[1:], strict=True):
        assert numpy_dirac.residual(links, CLOVER, source, solution) < 1.001e-10


@every_method
def test_scaled_and_identical_sources(gauge: quarkd.Gauge, method: Any) -> None:
    scales = [1, 1, 2.0**-66, 2.0**66]
    result = gauge.solve(CLOVER, [scale * noise(gauge) for scale in scales], quarkd.Solver(method))
    assert len({column.iterations for column in result.columns}) == 1
    for scale, solution in zip(scales, result.array, strict=True):
        assert_close(solution / scale, result.array[0], 1e-9)


@every_method
def test_only_the_columns_that_are_not_finite_fail(
    gauge: quarkd.Gauge, links: Array, method: Any
) -> None:
    sources = np.array([noise(gauge, seed) for seed in range(4)])
    sources[1, 3, 2, 1, 0, 2, 1] = np.nan
    sources[2, 0, 0, 0, 1, 0, 0] = complex(0, np.inf)
    with pytest.raises(quarkd.InvalidArgumentError, match=r"NaN|finite") as raised:
        gauge.solve(CLOVER, sources, quarkd.Solver(method))
    result = raised.value.result
    assert result is not None
    assert [column.ok for column in result.columns] == [True, False, False, True]
    assert np.isnan(result.array[1:3]).all()
    for good in 0, 3:
        assert numpy_dirac.residual(links, CLOVER, sources[good], result.array[good]) < 1.001e-10


@every_method
def test_an_iteration_cap_fails_with_the_residual_reached(gauge: quarkd.Gauge, method: Any) -> None:
    result = gauge.solve(CLOVER, noise(gauge), quarkd.Solver(method, max_iterations=3), check=False)
    (column,) = result.columns
    assert isinstance(column.error, quarkd.NotConvergedError)
    assert "residual" in str(column.error)
    assert column.iterations == 3
    assert 1e-10 < column.residual < 1


@pytest.mark.parametrize("method", ["auto", "mg", "bicgstab", "cg", "gcr"])
def test_an_unreachable_tolerance_fails_promptly(gauge: quarkd.Gauge, method: Any) -> None:
    result = gauge.solve(CLOVER, noise(gauge), quarkd.Solver(method, tol=1e-20), check=False)
    assert isinstance(result.error, quarkd.NotConvergedError)
    assert 1e-20 < result.columns[0].residual < 1e-13
    assert result.columns[0].iterations < 1000


def test_a_mass_past_the_critical_one_is_solved(gauge: quarkd.Gauge) -> None:
    solve_and_verify(gauge, quarkd.Wilson(mass=-1.5))


def test_a_deadline_inside_a_setup_stops_it(client: quarkd.Client, gauge: quarkd.Gauge) -> None:
    setups = client.status().counters["setups_built"]
    with pytest.raises(quarkd.DeadlineExceededError) as raised:
        gauge.solve(CLOVER, ONE_COLUMN, endless_setup(timeout=0.05))
    result = raised.value.result
    assert result is not None
    assert isinstance(result.columns[0].error, quarkd.DeadlineExceededError)
    assert np.isnan(result.columns[0].residual)
    assert np.isnan(result.array).all()
    solve_and_verify(gauge)
    assert client.status().counters["setups_built"] == setups


def test_an_odd_extent_is_refused_by_axis(client: quarkd.Client, links: Array) -> None:
    with pytest.raises(quarkd.InvalidArgumentError, match="Z extent"):
        client.generate_gauge((4, 4, 5, 4), beta=6.0)
    with pytest.raises(quarkd.InvalidArgumentError, match="Y extent"):
        client.upload_gauge(links[:, :, :3])


def test_a_block_that_does_not_divide_is_refused_by_axis(gauge: quarkd.Gauge) -> None:
    plan = quarkd.Multigrid(coarsenings=[quarkd.Coarsening(block=(2, 4, 2, 2))])
    with pytest.raises(quarkd.InvalidArgumentError, match=r"\bY\b"):
        gauge.propagator(CLOVER, solver=quarkd.Solver("mg", multigrid=plan))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"dirac": quarkd.Wilson()}, "mass and kappa"),
        ({"dirac": quarkd.Wilson(mass=0.1, kappa=0.1)}, "mass and kappa"),
        ({"dirac": quarkd.Wilson(mass=np.nan)}, "mass"),
        ({"dirac": quarkd.Wilson(kappa=0)}, "kappa"),
        ({"dirac": quarkd.Wilson(mass=0.1, xi=0)}, "xi"),
        ({"dirac": quarkd.Wilson(mass=0.1, boundary=(0, 1))}, "boundary"),
        ({"dirac": quarkd.Clover(mass=0.1, csw=np.inf)}, "csw"),
        ({"sources": quarkd.Point((0, 0, 0, 8))}, r"\bT\b"),
        ({"sources": quarkd.Point((0.5, 0, 0, 0))}, "site"),  # type: ignore[arg-type]
        ({"sources": quarkd.Point(colour=3)}, "colour"),
        ({"sources": []}, "source"),
        ({"sources": np.zeros((4, 6, 4, 8, 4, 3))}, r"\(8, 4, 6, 4, 4, 3\)"),
        ({"sources": np.full((8, 4, 6, 4, 4, 3), "1")}, "numbers"),
        ({"solver": quarkd.Solver(tol=-1)}, "tolerance"),
        ({"solver": quarkd.Solver("sor")}, "bicgstab"),  # type: ignore[arg-type]
        ({"dtype": np.float64}, "dtype"),
    ],
)
def test_impossible_requests_name_the_cause(gauge: quarkd.Gauge, change: Any, cause: str) -> None:
    with pytest.raises(quarkd.InvalidArgumentError, match=cause):
        gauge.solve(**{"dirac": CLOVER, "sources": ONE_COLUMN} | change)


def test_bad_links_are_refused(client: quarkd.Client, links: Array) -> None:
    with pytest.raises(quarkd.InvalidArgumentError, match=r"\(T,Z,Y,X,4,3,3\)"):
        client.upload_gauge(np.moveaxis(links, 4, -1))
    links[1, 2, 3, 0, 1, 2, 2] = np.nan
    with pytest.raises(quarkd.QuarkdError, match=r"NaN|finite"):
        client.upload_gauge(links, ignore_unitarity=True)


@pytest.mark.parametrize("suffix", ["ildg", "nersc"])
def test_damaged_files_are_refused(
    client: quarkd.Client, gauge: quarkd.Gauge, tmp_path: Path, suffix: str
) -> None:
    path = tmp_path / f"field.{suffix}"
    gauge.save(path)
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    with pytest.raises(quarkd.DataLossError, match="checksum"):
        client.load_gauge(path)
    for content in data[: len(data) // 2], b"", b"not a gauge file" * 100:
        path.write_bytes(content)
        with pytest.raises((quarkd.DataLossError, quarkd.InvalidArgumentError)):
            client.load_gauge(path)


def test_a_budget_below_one_setup_is_refused_with_the_bytes(links: Array) -> None:
    with fresh_client("--memory", "3MiB") as client:
        gauge = client.upload_gauge(links)
        with pytest.raises(quarkd.ResourceExhaustedError, match=r"\d+ bytes.* \d+"):
            gauge.propagator(CLOVER, solver=quarkd.Solver("mg"))
        solve_and_verify(client.generate_gauge((2, 2, 2, 2), beta=6.0, sweeps=1))


def test_a_tight_budget_narrows_the_batch(gauge: quarkd.Gauge, links: Array) -> None:
    with fresh_client("--memory", "6MiB") as client:
        result = client.upload_gauge(links).propagator(CLOVER, solver=quarkd.Solver("bicgstab"))
        assert client.status().memory.peak <= 6 << 20
    assert 1 <= result.summary.widest_batch < 12
    assert_close(result.array, gauge.propagator(CLOVER).array)

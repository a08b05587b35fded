"""What clients share, what they must not, and clients that misbehave."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

import numpy_dirac
import quarkd
from numpy_dirac import Array
from support import (
    CLOVER,
    DIMS,
    MG,
    ONE_COLUMN,
    ROOT,
    assert_close,
    held_busy,
    solve_and_verify,
    wait_until,
)


def test_two_clients_share_one_setup_and_one_batch(
    client: quarkd.Client, gauge: quarkd.Gauge, links: Array
) -> None:
    dirac, sites = quarkd.Clover(mass=0.05, csw=1.1), [(0, 0, 0, 0), (1, 1, 1, 4)]
    setups = client.status().counters["setups_built"]
    with quarkd.connect(client.address) as other:
        from_array = other.upload_gauge(links)
        with held_busy(gauge):
            jobs = [
                gauge.submit(dirac, quarkd.Point(sites[0]), MG),
                from_array.submit(dirac, quarkd.Point(sites[1]), replace(MG, tol=1e-12)),
            ]
        results = [job.propagator() for job in jobs]
    a, b = (result.summary for result in results)
    assert (a.setup_id, a.batch_id) == (b.setup_id, b.batch_id)
    assert sorted([a.setup_cached, b.setup_cached]) == [False, True]
    assert (a.widest_batch, a.shared_with_jobs, b.shared_with_jobs) == (24, 1, 1)
    assert client.status().counters["setups_built"] == setups + 1
    assert max(column.residual for column in results[1].columns) <= 1e-12
    for site, result in zip(sites, results, strict=True):
        assert_close(result.array, gauge.propagator(dirac, site).array)


def test_two_clients_alternating_options(client: quarkd.Client, links: Array) -> None:
    def work(dirac: quarkd.Wilson, solver: quarkd.Solver) -> None:
        with quarkd.connect(client.address) as own:
            for _ in range(3):
                solve_and_verify(own.upload_gauge(links), dirac, solver)

    operators = [CLOVER, quarkd.Wilson(kappa=0.14, boundary=(0, 0, 0, 0))]
    with ThreadPoolExecutor() as pool:
        list(pool.map(work, operators, [MG, quarkd.Solver("cg", tol=1e-7)]))


def test_nothing_stale_is_used_and_reuse_is_reported(client: quarkd.Client) -> None:
    gauge = client.generate_gauge((4, 4, 4, 4), beta=6.0, seed=77, sweeps=10)
    light = quarkd.Clover(mass=-0.1, csw=1.5)
    first = solve_and_verify(gauge, light, MG).summary
    assert not any([first.gauge_cached, first.operator_cached, first.setup_cached])
    for changed in (
        replace(light, mass=1.0),
        replace(light, csw=1.4),
        replace(light, csw_t=1.4),
        replace(light, boundary=(0.1, 0, 0, 1)),
    ):
        summary = solve_and_verify(gauge, changed, MG).summary
        assert (summary.gauge_cached, summary.operator_cached) == (True, False)
        assert summary.setup_cached == (summary.setup_id == first.setup_id)
    again = solve_and_verify(gauge, light, MG).summary
    assert (again.setup_cached, again.setup_id) == (True, first.setup_id)


def test_new_links_under_one_name_are_a_new_field(
    client: quarkd.Client, links: Array, tmp_path: Path
) -> None:
    path, infos = tmp_path / "field.nersc", []
    for content in links, numpy_dirac.rotate(links, seed=3):
        client.upload_gauge(content).save(path)
        os.utime(path, (0, 0))
        gauge = client.load_gauge(path)
        assert_close(gauge.links(), content, 1e-15)
        solve_and_verify(gauge)
        infos.append(gauge.info)
    assert infos[0].plaquette == pytest.approx(infos[1].plaquette, abs=1e-14)
    assert infos[0].digest != infos[1].digest


@pytest.mark.parametrize("stage", ["upload", "solve", "download", "stream"])
def test_a_frozen_then_killed_client_delays_nobody_and_leaks_nothing(
    client: quarkd.Client, gauge: quarkd.Gauge, gauge_file: Path, stage: str
) -> None:
    script = Path(__file__).with_name("stalling_client.py")
    with subprocess.Popen([sys.executable, script, client.address, gauge_file, stage]) as victim:
        try:
            assert os.WSTOPSIG(os.waitpid(victim.pid, os.WUNTRACED)[1]) == signal.SIGSTOP
            solve_and_verify(gauge)
        finally:
            victim.kill()


def test_load_and_free_cycles_leave_memory_flat(client: quarkd.Client, links: Array) -> None:
    def cycle() -> tuple[int, int, dict[str, int]]:
        with client.upload_gauge(links) as gauge:
            gauge.solve(CLOVER, ONE_COLUMN)
        wait_until(lambda: not any(resident.in_use for resident in client.status().residents))
        status = client.status()
        return status.memory.in_use, len(status.residents), status.handles

    first = cycle()
    assert all(cycle() == first for _ in range(30))


def test_stage_times_add_up(gauge: quarkd.Gauge) -> None:
    cold, warm = (gauge.propagator(replace(CLOVER, mass=0.3), solver=MG).summary for _ in range(2))
    for job in cold, warm:
        building = job.gauge_seconds + job.operator_seconds + job.setup_seconds
        assert job.queue_seconds + building + job.solve_seconds == pytest.approx(job.total_seconds)
        assert job.solve_seconds > 0
    assert cold.setup_seconds > 0 == warm.setup_seconds


def test_the_demo_on_a_file(gauge_file: Path) -> None:
    demo = ROOT / "client" / "python" / "examples" / "demo.py"
    text = subprocess.check_output([sys.executable, demo, "--gauge", gauge_file], text=True)
    assert "Shared one setup: yes" in text
    assert "Shared one batch: yes" in text
    masses = next(line for line in text.splitlines() if line.startswith("  a m")).split()[2:]
    assert len(masses) == DIMS[3] // 2
    assert all(0.3 < float(mass) < 3 for mass in masses)

"""Times the standard problem at the client, beside this machine's ceilings.

The problem: a quenched field at beta 6.0 on 16^3 x 32, clover with csw 1.769, and the 12 columns
of a point source at the origin to a true residual of 1e-10.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

import quarkd

T = TypeVar("T")
Figures = dict[str, Any]

STANDARD_FIELD = Path(__file__).resolve().parents[3] / "shared" / "standard.nersc"
DIMS, BETA, CSW = [16, 16, 16, 32], 6.0, 1.769
# Fields differ a lot so near the critical mass, so any other field is timed further from it.
KAPPA, OTHER_FIELD_KAPPA = 0.1350, 0.1342
PION_SUM = 6.54274  # On the standard field, by openQCD.

# openQCD 1.6 with AVX-512 on the standard field, on two cores of an AMD Zen 5.
PEER_CEILINGS = {"fma_gflops": 536, "copy_gbs": 46}
PEER_COLD = {"setup": 17.1, "cold": 46.3, "warm": 2.43, "iterations": 22, "peak_gb": 2.0}
PEER_WARM = {"setup": 37.1, "cold": 60.7, "warm": 1.97, "iterations": 16, "peak_gb": 2.5}
# Four times openQCD's best, and 1.5 times with one column. The times are for that machine.
TARGETS = {"cold": 11.6, "warm": 0.49, "warm_48": 0.49, "warm_alone": 1.31}
TARGETS |= {"iterations": 30, "peak_gb": 5}

ROWS = {
    "setup": "setup, s",
    "cold": "cold: upload, setup and 12 columns, s",
    "warm": "warm, s per column: 12 columns from Python",
    "warm_fetched": "  the same, fetching the propagator",
    "warm_cli": "  quark solve, with its start and upload",
    "warm_cli_out": "  the same, with --out",
    "warm_48": "  48 columns from Python",
    "warm_alone": "  1 column from Python",
    "iterations": "outer iterations, worst column",
    "peak_gb": "daemon's peak memory at 12 columns, GB",
}


def timed(label: str, work: Callable[[], T]) -> tuple[float, T]:
    print(f"{label} ...", file=sys.stderr, flush=True)
    start = time.perf_counter()
    value = work()
    return time.perf_counter() - start, value


def run_json(program: str, *arguments: object) -> Figures:
    command = [str(word) for word in (quarkd.find_program(program), *arguments)]
    return dict(json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout))


def measure(client: quarkd.Client, file: Path, kappa: float, scratch: Path) -> Figures:
    dirac, solver = quarkd.Clover(kappa=kappa, csw=CSW), quarkd.Solver("mg")
    upload, gauge = timed("upload", lambda: client.load_gauge(file))
    first, cold = timed("cold", lambda: gauge.propagator(dirac, solver=solver, fetch=False))
    warm, _ = timed("warm", lambda: gauge.propagator(dirac, solver=solver, fetch=False))
    fetched, _ = timed("warm, fetched", lambda: gauge.propagator(dirac, solver=solver).array.shape)
    one = quarkd.Point(spin=0, colour=0)
    alone, _ = timed("warm, 1 column", lambda: gauge.solve(dirac, one, solver, fetch=False))

    solve = ["solve", "--server", client.address, "--gauge", file, "--action", "clover"]
    solve += ["--kappa", kappa, "--csw", CSW, "--solver", "mg", "--json"]
    cli, _ = timed("quark solve", lambda: run_json("quark", *solve))
    out = scratch / "propagator.npy"
    cli_out, _ = timed("quark solve --out", lambda: run_json("quark", *solve, "--out", out))

    job, status = cold.summary, client.status()
    if status.counters["setups_built"] != 1:
        sys.exit("the warm runs did not reuse the setup")
    # Last, because it needs more memory. The setup may first try to improve itself.
    four = [quarkd.Point((0, 0, 0, t)) for t in range(4)]
    timed("48 columns", lambda: gauge.solve(dirac, four, solver, fetch=False))
    wide, _ = timed("warm, 48 columns", lambda: gauge.solve(dirac, four, solver, fetch=False))
    return {
        "backend": f"{status.backend}: {status.backend_description}",
        "dims": gauge.dims,
        "kappa": kappa,
        "multigrid": asdict(job)["multigrid"],
        "setup": job.gauge_seconds + job.operator_seconds + job.setup_seconds,
        "cold": upload + first,
        "warm": warm / 12,
        "warm_fetched": fetched / 12,
        "warm_cli": cli / 12,
        "warm_cli_out": cli_out / 12,
        "warm_48": wide / 48,
        "warm_alone": alone,
        "iterations": max(column.iterations for column in cold.columns),
        "peak_gb": status.peak_rss_bytes / 1e9,
        "residual": max(column.residual for column in cold.columns),
        "pion_sum": float(cold.pion.sum()),
    }


def run(options: argparse.Namespace, scratch: Path) -> Figures:
    _, ceilings = timed("ceilings", lambda: run_json("quarkd_kernel_bench", "--ceilings"))
    standard = STANDARD_FIELD.exists() and not options.generate
    file = STANDARD_FIELD if standard else scratch / "generated.ildg"
    with quarkd.connect(backend=options.backend) as client:
        if not standard:
            dims = options.generate or DIMS
            timed("generate", lambda: client.generate_gauge(dims, BETA, seed=1).save(file))
        figures = measure(client, file, KAPPA if standard else OTHER_FIELD_KAPPA, scratch)
        if standard:
            figures["pion_agrees"] = abs(figures["pion_sum"] - PION_SUM) < 1e-5
        else:
            gauge, light = client.load_gauge(file), quarkd.Clover(kappa=KAPPA, csw=CSW)
            _, result = timed(f"kappa {KAPPA}", lambda: gauge.propagator(light, fetch=False))
            figures["light_iterations"] = max(column.iterations for column in result.columns)
    return figures | {"standard_field": standard, "ceilings": ceilings}


def show(figures: Figures) -> None:
    standard, ceilings = figures["standard_field"], figures["ceilings"]
    field = "the standard field" if standard else "a generated field"
    print(f"\n{'x'.join(map(str, figures['dims']))}, {field}, kappa {figures['kappa']}")
    print(figures["backend"])
    for step in figures["multigrid"]["coarsenings"]:
        print(f"coarsening: {'x'.join(map(str, step['block']))} blocks, {step['vectors']} vectors")

    def row(label: str, ours: float, *peers: float | None, note: str = "") -> None:
        cells = "".join(f"{'' if value is None else f'{value:.4g}':>10}" for value in peers)
        print(f"{label:44}{ours:10.4g}{cells}  {note}".rstrip())

    print(
        f"\n{'':44}{'':10}{'openQCD, tuned for':>20}\n{'':44}{'quarkd':>10}{'cold':>10}{'warm':>10}"
    )
    for key, label in ROWS.items():
        note = ""
        if standard and key in TARGETS:
            note = f"target {TARGETS[key]}: {'met' if figures[key] <= TARGETS[key] else 'above'}"
        row(label, figures[key], PEER_COLD.get(key), PEER_WARM.get(key), note=note)
    for key, label in ("fma_gflops", "fp32 FMA, GFLOP/s"), ("copy_gbs", "copy, GB/s"):
        row(f"ceiling: {label}", ceilings[key], PEER_CEILINGS[key], PEER_CEILINGS[key])

    print(f"\nworst true residual {figures['residual']:.1e}")
    if standard:
        verdict = "agrees with" if figures["pion_agrees"] else "DISAGREES with"
        print(f"sum of pion[t] {figures['pion_sum']:.6f}, which {verdict} openQCD's {PION_SUM}")
    else:
        print(f"sum of pion[t] {figures['pion_sum']:.6f}, with no reference value")
        print(f"kappa {KAPPA} also converges, in {figures['light_iterations']} iterations")
    print(
        "\nopenQCD was not run here. Its figures were taken earlier, on the standard field at\n"
        f"kappa {KAPPA}, on two cores of an AMD Zen 5 with the ceilings shown."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="cpu", help="cpu (default), cuda or emulated")
    parser.add_argument(
        "--generate",
        metavar="X,Y,Z,T",
        type=lambda text: [int(extent) for extent in text.replace("x", ",").split(",")],
        help=f"use a generated field of these extents (default: {STANDARD_FIELD}, if it exists)",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    options = parser.parse_args()
    try:
        with tempfile.TemporaryDirectory() as scratch:
            figures = run(options, Path(scratch))
    except (quarkd.QuarkdError, subprocess.CalledProcessError) as error:
        sys.exit(f"bench: {error}")
    if options.json:
        print(json.dumps(figures))
    else:
        show(figures)
    sys.exit(0 if figures.get("pion_agrees", True) else 1)


if __name__ == "__main__":
    main()

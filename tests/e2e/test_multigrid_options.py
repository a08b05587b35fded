"""Every multigrid option gives a right answer, and is reported as it was set."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import grpc
import pytest

import quarkd
from quarkd.v1 import service_pb2_grpc, solve_pb2
from support import CLOVER, CLOVER_WORDS, MG, ONE_COLUMN, Quark, assert_close, solve_and_verify

PER_COARSENING = [
    ("smoother", "polynomial"),
    ("smoother", "ca-gcr"),
    ("smoother", "sap"),
    ("vector_method", "relax"),
    ("vector_method", "chebyshev"),
    ("vector_method", "eigenvectors"),
]
WHOLE = [
    ("coarsest_solver", "gcr"),
    ("coarsest_solver", "ca-gcr"),
    ("deflation", 0),
    ("deflation", 8),
    ("storage_bits", 16),
    ("storage_bits", 32),
    ("pinned", True),
]
every_choice = pytest.mark.parametrize(("name", "value"), PER_COARSENING + WHOLE)


def solver_with(name: str, value: Any) -> quarkd.Solver:
    if name in vars(quarkd.Coarsening()):
        name, value = "coarsenings", [quarkd.Coarsening(**{name: value})]
    return replace(MG, multigrid=quarkd.Multigrid(**{name: value}))


@every_choice
def test_a_choice_through_python(gauge: quarkd.Gauge, name: str, value: Any) -> None:
    used = solve_and_verify(gauge, CLOVER, solver_with(name, value)).summary.multigrid
    assert used is not None
    assert (vars(used) | vars(used.coarsenings[0]))[name] == value


@every_choice
def test_a_choice_through_the_command(
    quark: Quark, gauge: quarkd.Gauge, gauge_file: Path, name: str, value: Any
) -> None:
    words = ["--mg-" + name.replace("_", "-"), *([] if value is True else [value])]
    answer = quark.json("solve", "--gauge", gauge_file, *CLOVER_WORDS, "--solver", "mg", *words)
    assert (answer["multigrid"] | answer["multigrid"]["coarsenings"][0])[name] == value
    expected = gauge.propagator(CLOVER, solver=quarkd.Solver("bicgstab"), fetch=False)
    assert_close(answer["pion"], expected.pion)


def test_every_parameter_through_python(client: quarkd.Client) -> None:
    fine = quarkd.Coarsening(
        block=(2, 2, 2, 2),
        vectors=7,
        setup_iterations=9,
        smoother_steps=3,
        coarse_tolerance=0.2,
        coarse_iterations=7,
        smoother="polynomial",
        vector_method="chebyshev",
    )
    coarse = replace(fine, block=(1, 1, 2, 2), vectors=5, smoother="ca-gcr", vector_method="relax")
    plan = quarkd.Multigrid(
        levels=3,
        coarsenings=(fine, coarse),
        refinements=0,
        restart=6,
        seed=5,
        coarsest_solver="ca-gcr",
        deflation=4,
        storage_bits=32,
        pinned=True,
    )
    gauge = client.generate_gauge((4, 4, 8, 8), beta=6.0, sweeps=5)
    summary = solve_and_verify(gauge, CLOVER, replace(MG, multigrid=plan)).summary
    assert summary.multigrid == plan
    assert (summary.choice, summary.setup_generation, summary.vectors_reused) == ("", 0, False)


def test_every_parameter_through_the_command(quark: Quark, gauge_file: Path) -> None:
    words = "--solver mg --mg-levels 3 --mg-block 2x3x2x2 1,1,1,2 --mg-vectors 6 4"
    words += " --mg-setup-iterations 8 5 --mg-smoother-steps 3 2 --mg-coarse-tolerance 0.2 0.1"
    words += " --mg-coarse-iterations 6 9 --mg-smoother ca-gcr polynomial"
    words += " --mg-vector-method relax chebyshev --mg-refinements 0 --mg-restart 7 --mg-seed 11"
    words += " --mg-coarsest-solver gcr --mg-deflation 0 --mg-storage-bits 16 --mg-pinned"
    solve = ["solve", "--gauge", gauge_file, *CLOVER_WORDS, *words.split()]
    cold, warm = quark.json(*solve), quark.json(*solve)
    assert (cold["solver"], cold["setup_cached"], warm["setup_cached"]) == ("mg", False, True)
    assert (warm["choice"], warm["setup_generation"], warm["vectors_reused"]) == ("", 0, False)
    assert [list(step.values()) for step in cold["multigrid"].pop("coarsenings")] == [
        [[2, 3, 2, 2], 6, 8, 3, 0.2, 6, "ca-gcr", "relax"],
        [[1, 1, 1, 2], 4, 5, 2, 0.1, 9, "polynomial", "chebyshev"],
    ]
    assert cold["multigrid"] == {
        "levels": 3,
        "refinements": 0,
        "restart": 7,
        "seed": 11,
        "coarsest_solver": "gcr",
        "deflation": 0,
        "storage_bits": 16,
        "pinned": True,
    }


def test_a_reported_plan_can_be_asked_for(gauge: quarkd.Gauge) -> None:
    plan = solve_and_verify(gauge, CLOVER, MG).summary.multigrid
    assert solve_and_verify(gauge, CLOVER, replace(MG, multigrid=plan)).summary.multigrid == plan


def test_an_option_makes_auto_take_multigrid_and_other_methods_refuse(gauge: quarkd.Gauge) -> None:
    solver = solver_with("deflation", 0)
    assert solve_and_verify(gauge, CLOVER, replace(solver, method="auto")).summary.method == "mg"
    with pytest.raises(quarkd.InvalidArgumentError, match="multigrid options"):
        gauge.solve(CLOVER, ONE_COLUMN, replace(solver, method="cg"))


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("smoother", "jacobi", "polynomial, ca-gcr, sap"),
        ("vector_method", "guess", "relax, chebyshev, eigenvectors"),
        ("coarsest_solver", "ca_gcr", "gcr, ca-gcr"),
        ("deflation", -1, "deflation must not be negative"),
    ],
)
def test_a_bad_choice_is_refused(
    quark: Quark, gauge: quarkd.Gauge, gauge_file: Path, name: str, value: Any, cause: str
) -> None:
    with pytest.raises(quarkd.InvalidArgumentError, match=cause):
        gauge.solve(CLOVER, ONE_COLUMN, solver_with(name, value))
    words = ["--solver", "mg", "--mg-" + name.replace("_", "-"), value]
    assert cause in quark.refusal("solve", "--gauge", gauge_file, *CLOVER_WORDS, *words)


@pytest.mark.parametrize("name", ["smoother", "vector_method", "coarsest_solver"])
def test_an_unknown_number_on_the_wire_is_refused_by_field(
    client: quarkd.Client, gauge: quarkd.Gauge, name: str
) -> None:
    request = solve_pb2.SolveRequest(
        gauge=gauge.handle,
        dirac=solve_pb2.Operator(action=solve_pb2.ACTION_WILSON, mass=0.1),
        solver=solve_pb2.Solver(method=solve_pb2.METHOD_MG),
        sources=[solve_pb2.Source(point=solve_pb2.PointSource(site=[0, 0, 0, 0]))],
    )
    plan = request.solver.multigrid
    setattr(plan if name == "coarsest_solver" else plan.coarsenings.add(), name, 99)
    with grpc.insecure_channel(client.address) as channel, pytest.raises(grpc.RpcError) as raised:
        list(service_pb2_grpc.QuarkdStub(channel).Solve(request))
    assert raised.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert raised.value.details() == f"unknown multigrid {name} 99"

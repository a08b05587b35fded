"""Generates the quarkd.v1 modules from the checkout's proto/ when the package is built."""

import subprocess
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


def generate(proto_root: Path, out: Path) -> None:
    protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-I{proto_root}"]
    api = proto_root / "quarkd" / "v1"
    messages = [f"--python_out={out}", f"--mypy_out=quiet:{out}", *map(str, api.glob("*.proto"))]
    service = [f"--grpc_python_out={out}", f"--mypy_grpc_out=quiet:{out}", f"{api}/service.proto"]
    subprocess.run(protoc + messages, check=True)
    subprocess.run(protoc + service, check=True)
    (out / "quarkd" / "v1" / "__init__.py").write_text('"""The generated quarkd.v1 API."""\n')


class GenerateApi(BuildHookInterface):
    def initialize(self, _variant: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        if not (root / "PKG-INFO").exists():  # A source archive carries the modules already.
            generate(root.parents[1] / "proto", root / "src")
        # Generated code refuses a runtime that is older than its generator.
        for runtime in ("grpcio", "protobuf"):
            build_data.setdefault("dependencies", []).append(f"{runtime}>={version(runtime)}")

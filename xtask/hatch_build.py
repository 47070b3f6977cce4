"""Makes a wheel that unpacks the prefix into a folder of its own in a Python environment.

Installers overwrite whatever is in their way, and the environment may hold another MPI.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# mca-params and wheel_startup.py know this too.
PREFIX = "libexec/trunkline-wheel"
# Unlike dash, bash passes on exported functions, such as `module`.
COMMAND = """#!/usr/bin/env bash
here=$(readlink -f "$0")
exec "${{here%/*/*}}/{prefix}/bin/{name}" "$@"
"""


def may_take_usual_names() -> bool:
    """Whether the commands may be called mpirun, mpicc and so on."""
    choice = os.environ.get("TRUNKLINE_WHEEL_NAMES")
    if choice in ("usual", "prefixed"):
        return choice == "usual"
    if choice:
        raise SystemExit(f"TRUNKLINE_WHEEL_NAMES is {choice!r}; use usual or prefixed")
    # uv builds in a temporary environment, so the active one counts as well.
    active = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
    for environment in map(Path, filter(None, [sys.prefix, active])):
        mpirun = environment / "bin/mpirun"
        if mpirun.exists() and b"trunkline" not in mpirun.read_bytes():
            return False
    return True


class PrefixHook(BuildHookInterface[Any]):
    """Packs the prefix in TRUNKLINE_WHEEL_PREFIX, or else builds one."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        usual_names = may_take_usual_names()
        prefix = Path(os.environ.get("TRUNKLINE_WHEEL_PREFIX") or self.build_prefix())
        files = build_data["force_include"]
        # Installers unpack this folder of a wheel into the environment's root.
        data = f"{self.metadata.name}-{self.metadata.version}.data/data"
        for folder in ["bin", "include", "lib", "share"]:
            files[str(prefix / folder)] = f"{data}/{PREFIX}/{folder}"

        self.staging = tempfile.TemporaryDirectory()
        staging = Path(self.staging.name)
        (staging / "bin").mkdir()
        for name in os.listdir(prefix / "bin"):
            own_name = name if name.startswith("trunkline") else f"trunkline-{name}"
            for alias in {own_name, name} if usual_names else {own_name}:
                command = staging / "bin" / alias
                command.write_text(COMMAND.format(prefix=PREFIX, name=name))
                command.chmod(0o755)
        if usual_names:
            shutil.copytree(prefix / "share", staging / "share")
            # It finds the prefix by its own place.
            shutil.rmtree(staging / "share/modulefiles", ignore_errors=True)
        for made in staging.iterdir():
            files[str(made)] = f"{data}/{made.name}"

        (staging / "startup.pth").write_text("import _trunkline_startup\n")
        files[str(staging / "startup.pth")] = "trunkline.pth"
        files[str(Path(self.root, "xtask/wheel_startup.py"))] = "_trunkline_startup.py"
        build_data["pure_python"] = False
        platform = sysconfig.get_platform().replace("-", "_")
        build_data["tag"] = f"py3-none-{platform}"

    def build_prefix(self) -> Path:
        if shutil.which("cargo") is None:
            raise SystemExit("Building Trunkline needs Rust: see https://rustup.rs")
        prefix = Path(self.root, "target", "prefix", "wheel")
        shutil.rmtree(prefix, ignore_errors=True)
        install = ["cargo", "xtask", "install", "--prefix", str(prefix)]
        subprocess.run(install, cwd=self.root, check=True)
        return prefix

"""Makes a wheel that unpacks the whole prefix into a Python environment."""

import os
import shutil
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class PrefixHook(BuildHookInterface[Any]):
    """Packs the prefix in TRUNKLINE_WHEEL_PREFIX, or else builds one."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        prefix = Path(os.environ.get("TRUNKLINE_WHEEL_PREFIX") or self.build_prefix())
        # Installers unpack this folder of a wheel into the environment's root.
        data = f"{self.metadata.name}-{self.metadata.version}.data/data"
        for folder in ["bin", "include", "lib", "share"]:
            build_data["force_include"][str(prefix / folder)] = f"{data}/{folder}"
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

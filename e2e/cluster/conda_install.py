"""Installs conda-forge packages on a machine without micromamba: conda_install.py PREFIX SPEC..."""

import asyncio
import os
import sys

import rattler


async def create(prefix: str, specs: list[str]) -> None:
    machine = rattler.VirtualPackage.detect()
    packages = await rattler.solve(["conda-forge"], specs, virtual_packages=machine)
    await rattler.install(packages, target_prefix=prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(create(sys.argv[1], sys.argv[2:]))
    # rattler's threads sometimes crash the interpreter while it shuts down.
    os._exit(0)

"""A PostgreSQL server that listens only on a socket in its own folder."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest


@contextlib.contextmanager
def running():
    installed = [shutil.which("initdb"), *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))]
    if not any(installed):
        pytest.skip("PostgreSQL is not installed")
    programs = Path(next(filter(None, installed))).resolve().parent
    user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments, check=True):
            command = [programs / program, "-D", f"{folder}/data", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=check, stdout=subprocess.DEVNULL)

        def start():
            run("pg_ctl", "start", "-l", f"{folder}/log", "-o", f"-c listen_addresses= -k {folder}")

        def stop():
            run("pg_ctl", "stop", "--mode=immediate", check=False)

        run("initdb", "--username=farspan", "--auth=trust", "--no-sync")
        start()
        try:
            url = f"postgresql://farspan@/{{}}?host={folder}"
            yield SimpleNamespace(url=url, folder=Path(folder), start=start, stop=stop)
        finally:
            stop()

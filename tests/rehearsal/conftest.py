"""Each module has one server, as most of the time goes to starting them."""

import subprocess

import pytest

from rehearsal import engines, models
from rehearsal.gpu.driver import LIBCUDA


def pytest_itemcollected(item):
    item.add_marker("rehearsal")
    item.add_marker("real_server")


@pytest.fixture(scope="session")
def libcuda(program, tmp_path_factory):
    file = tmp_path_factory.mktemp("driver") / "libcuda.so.1"
    command = [program("cc"), "-shared", f"-Wl,-soname,{file.name}", "-o", file, "-xc", "-"]
    subprocess.run(command, input=LIBCUDA, text=True, check=True)
    return file


@pytest.fixture(scope="session")
def dense(tmp_path_factory):
    return models.dense(tmp_path_factory.mktemp("dense"))


@pytest.fixture(scope="session")
def serve(libcuda, tmp_path_factory):
    def serve(card, model, *flags, **variables):
        environment = engines.environment(card, libcuda, tmp_path_factory.mktemp("home"))
        return engines.started(model, flags, environment | variables)

    return serve

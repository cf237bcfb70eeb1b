"""Stand-ins for an NVIDIA GPU. docs/rehearsal.md lists them, and what they cannot show."""

import os


def install():
    """Before vLLM is imported. Each step lets the next one import more of it."""
    from rehearsal.gpu import driver

    driver.install(os.environ["REHEARSAL_CARD"], os.environ["REHEARSAL_LIBCUDA"])

    from rehearsal.gpu import device

    device.install()

    from rehearsal.gpu import graphs, operators, timing, worker

    graphs.install()
    operators.install()
    timing.install()
    worker.install()

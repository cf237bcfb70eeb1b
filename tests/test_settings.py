import pytest

from farspan.cli.main import main
from farspan.settings import Settings, check_variables


@pytest.mark.parametrize(
    ("name", "meant"),
    [("FARSPAN_COMPACTON", "FARSPAN_COMPACTION"), ("farspan_key", "FARSPAN_KEYS")],
)
def test_a_misspelt_variable_stops_the_server(name, meant, monkeypatch, capsys):
    monkeypatch.setenv(name, "hunter2")
    assert main(["serve"]) == 1
    error = capsys.readouterr().err
    assert f"{name} is not a setting. The nearest is {meant}:" in error and "hunter2" not in error


def test_documented_variables_and_those_of_kubernetes_pass():
    ours = Settings(verdict="file", fallback="why", keys="file").environment()
    others = "API_KEY GPU_FILE TRANSCRIPTS PORT PORT_8000_TCP_ADDR SERVICE_HOST SERVICE_PORT_HTTP"
    others += " ROUTER_PORT ROUTER_PORT_80_TCP MY_DIRECT_SERVICE_HOST"
    assert check_variables([*ours, *(f"FARSPAN_{name}" for name in others.split()), "PATH"]) is None

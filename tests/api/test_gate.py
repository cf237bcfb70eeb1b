from types import SimpleNamespace

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

from farspan.api import gate
from farspan.api.gate import Gate
from farspan.settings import Settings


def test_the_server_does_not_start_without_its_plugin():
    app = FastAPI()
    app.add_middleware(Gate)
    with pytest.raises(RuntimeError, match="plugin did not load"), TestClient(app):
        pass


@pytest.mark.parametrize(("runs", "header"), [(True, "sparse"), (False, None)])
def test_the_sparse_header_follows_what_runs_and_not_the_setting(monkeypatch, runs, header):
    monkeypatch.setattr(gate, "process_settings", lambda: Settings(kernels="sparse"))
    app = FastAPI()
    app.add_middleware(Gate)
    app.state.farspan_access = SimpleNamespace(tenant=lambda scope: None)
    app.state.farspan_sparse = runs
    assert TestClient(app).get("/v1/models").headers.get("x-farspan-attention") == header

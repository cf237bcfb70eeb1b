import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

from farspan.api.gate import Gate


def test_the_server_does_not_start_without_its_plugin():
    app = FastAPI()
    app.add_middleware(Gate)
    with pytest.raises(RuntimeError, match="plugin did not load"), TestClient(app):
        pass

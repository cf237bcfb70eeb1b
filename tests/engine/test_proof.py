"""The proof's judgements and its memory. `tests/continuity/test_attention.py` has a real engine."""

from argparse import Namespace

import pytest
from vllm.config import KVTransferConfig

from farspan.engine import verdicts
from farspan.engine.frontend.attention.generation import fault_between
from farspan.engine.launcher import relaunch
from farspan.engine.verdicts import Verdict
from farspan.settings import Settings

H100 = ["NVIDIA H100, driver 580"]


def flags(**changed):
    one_machine = {"headless": False, "nnodes": 1, "data_parallel_rank": None}
    one_machine |= dict.fromkeys(["distributed_executor_backend", "data_parallel_backend"])
    one_machine |= {"data_parallel_size_local": None}
    one_machine |= {"kv_offloading_size": None, "kv_transfer_config": None}
    one_machine |= {"kv_offloading_backend": "native"}
    return Namespace(**dict.fromkeys(verdicts._FLAGS, 1) | one_machine | changed)


@pytest.fixture
def consult(tmp_path):
    def consult(gpus=H100, args=None, chosen=False, **settings):
        given = {"home": tmp_path, "device": "cuda", "kernels": "exact", "proof": "once"}
        return relaunch.consulted(Settings(**given | settings), gpus, args or flags(), chosen)

    return consult


def test_a_verdict_is_of_one_gpu_model_and_set_of_versions(consult, monkeypatch):
    first = consult().verdict
    assert consult().verdict == first
    others = [
        consult(gpus=["NVIDIA H100, driver 590"]),
        consult(args=flags(model="another")),
        consult(args=flags(tensor_parallel_size=2)),
        consult(kernels="sparse"),
    ]
    monkeypatch.setattr(verdicts, "version", lambda name: "9.9")
    assert len({first, consult().verdict, *(other.verdict for other in others)}) == 6


def test_a_verdict_is_of_one_kv_layout(consult):
    def file(**changed):
        return consult(args=flags(**changed)).verdict

    def connector(name):
        return file(kv_transfer_config=KVTransferConfig(kv_connector=name, kv_role="kv_both"))

    assert file(kv_offloading_size=8) == file(kv_offloading_size=9)
    assert connector("NixlConnector") == connector("NixlConnector")  # with another engine id
    others = connector("NixlConnector"), connector("LMCacheConnectorV1")
    assert len({file(), file(kv_offloading_size=8), *others}) == 4


def test_a_failure_is_remembered_until_the_proof_is_asked_for_again(consult, capsys):
    Verdict("exact", "it differs").write(consult().verdict)
    assert (consult().kernels, consult().fallback) == ("stock", "it differs")
    assert "it differs. --proof always" in capsys.readouterr().err
    assert consult(proof="off").kernels == "exact"
    assert consult(proof="always", fallback="again").kernels == "stock"  # so no loop
    assert consult(proof="always").kernels == consult().kernels == "exact"


@pytest.mark.parametrize(
    "content",
    [b"", b"[]", b'{"path": "exact", "new": 1}', b"\xff", b'{"path": "exact", "timings": [{}]}'],
)
def test_a_damaged_verdict_proves_nothing(tmp_path, content):
    (file := tmp_path / "verdict.json").write_bytes(content)
    assert Verdict.read(file) is None


def test_a_home_that_cannot_be_written_still_has_its_proof(consult, tmp_path):
    (tmp_path / "proofs").touch()
    Verdict("exact").write(file := consult().verdict)
    assert Verdict.read(file) == Verdict("exact")


@pytest.mark.parametrize("spanning", [{"nnodes": 2}, {"distributed_executor_backend": "ray"}])
def test_several_machines_stay_on_stock_unless_the_user_chose(consult, spanning):
    assert consult(args=flags(**spanning)).kernels == "stock"
    assert consult(args=flags(**spanning), chosen=True).kernels == "exact"


@pytest.mark.parametrize(
    ("error", "verdict", "settings", "fault"),
    [
        (
            RuntimeError("illegal access"),
            None,
            {},
            "the engine crashed as it started (illegal access)",
        ),
        (RuntimeError("a child ended"), Verdict("exact", "it differs"), {}, "it differs"),
        (RuntimeError("long after"), Verdict("exact"), {}, None),
        (RuntimeError("on stock too"), None, {"fallback": "it crashed"}, None),
        (RuntimeError("no proof"), None, {"proof": "off"}, None),
        (ValueError("no such model"), None, {}, None),
    ],
)
def test_only_a_failure_before_the_verdict_relaunches(
    consult, monkeypatch, error, verdict, settings, fault
):
    started = []
    monkeypatch.setattr(relaunch, "_relaunch", started.append)
    consulted = consult(**settings)
    if verdict:
        verdict.write(consulted.verdict)
    try:
        with relaunch.on_failure(consulted, {"PATH": "mine"}, default_tier=False):
            raise error
    except type(error):
        assert not fault
    assert started == ([{"PATH": "mine", "FARSPAN_FALLBACK": fault}] if fault else [])


def test_generations_may_part_at_a_near_tie_and_nowhere_else():
    sure, tie, other_tie = {1: -0.01, 2: -6.0}, {1: -0.69, 2: -0.70}, {2: -0.69, 1: -0.70}
    wrong = {9: -0.01, 8: -6.0}
    assert fault_between([[sure, sure, tie, sure]], [[sure, sure, other_tie, wrong]]) is None
    assert "by 5.99 > 0.25" in fault_between([[sure, sure]], [[sure, wrong]])
    assert "first token" in fault_between([[sure, sure]], [[wrong, sure]])
    assert fault_between([[sure, sure]], [[sure, {1: float("nan")}]])

import json

import pytest

from farspan.cli.main import main

CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "num_hidden_layers": 4,
    "hidden_size": 512,
    "intermediate_size": 1024,
    "num_attention_heads": 8,
    "vocab_size": 1000,
    "max_position_embeddings": 4096,
    "torch_dtype": "bfloat16",
}
SMALL = "--lengths", "500", "2000", "--trials", "1"


@pytest.fixture
def folder(tmp_path, scripted):
    (folder := tmp_path / "model").mkdir()
    (folder / "config.json").write_text(json.dumps(CONFIG))
    scripted.card["root"] = str(folder)
    return folder


def test_it_times_the_first_token_and_the_planner_takes_the_rates(bench, scripted, folder, capsys):
    scripted.step = 0.02
    scripted.first_token = lambda size: size / 4000 * (scripted.requests[-1]["max_tokens"] > 1)
    ran = bench("ttft", "--url", scripted.url, *SMALL)
    cold, warm = (ran["results"][-1][name] for name in ("cold", "warm"))
    assert cold["first_token_seconds"] > cold["prompt_tokens"] / 4000 > warm["first_token_seconds"]
    assert 10 < ran["figures"]["decode at 2,000"]["value"] < 50
    first, second = (body["messages"][0]["content"] for body in scripted.requests[-2:])
    assert first.rpartition("\n\n")[0] == second.rpartition("\n\n")[0] and first != second
    assert "predicts nothing" in ran["page"] and "cold, planned" not in ran["page"]

    capsys.readouterr()
    calibration = "--calibration", str(folder.with_name("out"))
    asked = "--context", str(cold["prompt_tokens"]), "--kv-pool-gib", "1", "--json"
    assert main(["plan", str(folder), *calibration, *asked]) == 0
    planned = json.loads(capsys.readouterr().out)["ttft_seconds"]
    assert planned == pytest.approx(cold["first_token_seconds"], rel=0.35)
    assert "cold, planned" in bench("ttft", "--url", scripted.url, *SMALL, *calibration)["page"]


def test_a_named_gpu_is_planned_for(bench, scripted, folder):
    ran = bench("ttft", "--url", scripted.url, *SMALL, "--gpu", "h100")
    assert "bfloat16 on 1 × H100 80GB" in ran["page"] and "cold, planned" in ran["page"]


def test_a_strict_server_with_an_unknown_model_is_still_timed(bench, scripted):
    scripted.fault = lambda body, size: "refuse" * ("ignore_eos" in body or size > 1000)
    ran = bench("ttft", "--url", scripted.url, *SMALL)
    assert ran["failed"] == 1 and "cold first token at 500" in ran["figures"]
    assert "calibration" not in ran and "There is no plan" in ran["page"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [(["--lengths", "4K"], "past the window of 2,000"), (["--gpu", "abacus"], "unknown GPU")],
)
def test_bad_input_stops_it_before_any_request(bench, scripted, capsys, flags, cause):
    bench("ttft", "--url", scripted.url, *flags, status=1)
    assert cause in capsys.readouterr().err and not scripted.requests

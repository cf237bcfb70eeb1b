import io
import json
import shlex
import subprocess
import sys
from dataclasses import asdict

import httpx2
import huggingface_hub
import pytest
import transformers
from huggingface_hub import errors
from vllm.platforms import current_platform

from farspan.cli.main import main
from farspan.cli.plan_flags import FLAGS
from farspan.engine.launcher.launch import parse_flags
from farspan.planning import Options, plan

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture
def run(capsys):
    def run(*words):
        status = main(["plan", *map(str, words)])
        printed = capsys.readouterr()
        if status:
            assert (printed.out, printed.err.count("\n")) == ("", 1)
        return (
            printed.err if status else json.loads(printed.out) if "--json" in words else printed.out
        )

    return run


def test_every_option_has_a_flag():
    assert {name for flags in FLAGS.values() for name in flags} == set(Options.model_fields)


def test_the_json_is_the_python_apis_plan(run, folder):
    flags = "--gpu h100 --context 64K --tp 2 --kv-dtype fp8 --kv-pool-gib 9 --block-size 16"
    printed = run(folder, "--json", *flags.split(), "--in-flight-tokens", "8192")
    assert (printed["kv_bytes_per_request"], printed["max_concurrency"]) == (2 << 30, 4.5)
    assert (
        printed["fits"] is True and printed["prefill_flops"] > 1e15 and printed["ttft_seconds"] > 1
    )
    options = Options(
        context=65536, tp=2, kv_dtype="fp8", kv_pool_gib=9, block_size=16, in_flight_tokens=8192
    )
    assert printed == json.loads(json.dumps(asdict(plan(folder, options))))


def test_a_local_plan_imports_no_engine_and_no_network_client(folder):
    script = (
        "import sys; from farspan.cli.main import main; main(sys.argv[1:]); print(*sys.modules)"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, "plan", folder], capture_output=True, text=True
    )
    assert done.stdout.startswith("Fits: 3 requests of 131,072 tokens")
    heavy = {"torch", "vllm", "transformers", "fastapi", "huggingface_hub", "numpy", "httpx"}
    assert not heavy & set(done.stdout.splitlines()[-1].split())


def test_a_terminal_with_only_ascii_gets_the_plan(folder, monkeypatch):
    monkeypatch.setattr(sys, "stdout", terminal := io.TextIOWrapper(io.BytesIO(), "ascii"))
    assert main(["plan", str(folder)]) == 0
    assert b"on 1 x H100 80GB" in terminal.buffer.getvalue()


def test_vllm_reads_the_printed_command_as_it_was_planned(run, folder, llama, monkeypatch):
    monkeypatch.setattr(current_platform, "device_type", "cpu")  # its parser needs a device
    (folder / "config.json").write_text(json.dumps(llama | {"num_nextn_predict_layers": 1}))
    flags = "--context 32k --tp 16 --pp 2 --dcp 2 --kv-dtype fp8 --quantization fp8 --dtype fp16"
    flags += " --in-flight-tokens 3000 --no-prefix-caching --no-cuda-graphs --speculative-tokens 2"
    command = run(folder, "--json", "--gpu-memory-utilization", "90%", *flags.split())["command"]
    args = parse_flags(shlex.split(command)[2:], "cuda")
    expected = {
        "model": str(folder),
        "max_model_len": 32000,
        "tensor_parallel_size": 16,
        "pipeline_parallel_size": 2,
        "decode_context_parallel_size": 2,
        "kv_cache_dtype": "fp8",
        "quantization": "fp8_per_tensor",
        "dtype": "float16",
        "gpu_memory_utilization": 0.9,
        "max_num_batched_tokens": 1000,
        "enable_prefix_caching": False,
        "enforce_eager": True,
        "speculative_config": {"method": "mtp", "num_speculative_tokens": 2},
    }
    assert {name: getattr(args, name) for name in expected} == expected


def test_a_config_saved_on_windows_gives_the_same_plan(run, folder, llama):
    clean = run(folder / "config.json", "--json")
    for encoding in ("utf-8-sig", "utf-16"):
        text = json.dumps(llama, indent=2).replace("\n", "\r\n")
        (folder / "config.json").write_bytes(text.encode(encoding))
        assert run(folder / "config.json", "--json") == clean


def test_modelopts_own_file_is_read_and_its_absence_is_noticed(run, folder, llama, tmp_path):
    (tmp_path / "Llama-FP8.json").write_text(json.dumps(llama))
    assert "The name says that the weights are quantised" in run(tmp_path / "Llama-FP8.json")
    declared = {"quantization": {"quant_algo": "FP8", "kv_cache_quant_algo": "FP8"}}
    (folder / "hf_quant_config.json").write_text(json.dumps(declared))
    memory = run(folder, "--json")["memory"]
    assert (memory["kv_dtype"], round(memory["weights_bytes"] / 2**30, 1)) == ("fp8", 8.5)


def test_what_is_no_model_gets_one_line(run, tmp_path):
    assert "name a model" in run()
    assert "config.json: No such file" in run(tmp_path)
    assert "no file, folder or hub id" in run(tmp_path / "absent.json")
    for text, complaint in (
        ("{", "not valid JSON"),
        ("[]", "JSON object"),
        ("{}", "no model config"),
    ):
        (tmp_path / "c.json").write_text(text)
        assert complaint in run(tmp_path / "c.json")


@pytest.mark.parametrize(
    ("kind", "complaint"),
    [
        (errors.GatedRepoError, "is gated: accept its terms"),
        (errors.RepositoryNotFoundError, "missing or private"),
        (errors.RemoteEntryNotFoundError, "has no config.json"),
        (errors.HfHubHTTPError, "refused it (403)"),
    ],
)
def test_the_hubs_refusals_get_one_line(run, monkeypatch, kind, complaint):
    def refuse(*_, **__):
        response = httpx2.Response(403, request=httpx2.Request("GET", "http://127.0.0.1"))
        raise kind("many\nlines", response=response)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", refuse)
    assert complaint in run("some/model")


def test_files_are_counted_as_the_models_tokenizer_counts_them(run, tmp_path):
    texts = {
        "a [bold].txt": "Naïve café, 한국어.\nSecond line\n" * 50,
        "src/b.py": "def f():\n    pass\n",
    }
    unwanted = {".env": "x", "src/out.log": "x", "build/c.txt": "x", "node_modules/d.js": "x"}
    rules = {
        ".gitignore": "*.log\nbuild/\n",
        "src/.gitignore": "!b.log",
        "image.png": "\x89PNG\0\0",
    }
    for name, text in (texts | unwanted | rules | {"src/b.log": "kept\n"}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "loop").symlink_to(tmp_path)
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    counts = [
        len(tokenizer.encode(t, add_special_tokens=False)) for t in (*texts.values(), "kept\n")
    ]

    made = run(MODEL, "--json", "--files", tmp_path, tmp_path / "src/b.py")
    contents = made["contents"]
    assert [file["tokens"] for file in contents["files"]] == counts
    assert contents["skipped"] == ["image.png"]
    assert contents["share_of_window"] == sum(counts) / 8192
    assert made["advice"]["data_tokens"] == sum(counts)
    for encoding in ("utf-8-sig", "utf-16"):
        name, text = next(iter(texts.items()))
        (tmp_path / name).write_bytes(text.replace("\n", "\r\n").encode(encoding))
        assert run(MODEL, "--json", "--files", tmp_path / name)["contents"]["tokens"] == counts[0]
    assert "[bold]" in "".join(run(MODEL, "--files", tmp_path / name).split())
    assert "cannot read" in run(MODEL, "--files", tmp_path / "absent")

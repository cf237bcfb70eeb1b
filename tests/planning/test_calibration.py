import json

import pytest

from farspan.cli.main import main
from farspan.planning import Calibration, Options, PlanError, gpu_table, plan, read_calibration
from farspan.planning.memory.deployment import Deployment
from farspan.planning.models.reader import read_shape
from farspan.planning.speed.calibration import Rates
from farspan.planning.speed.rates import Measured, calibrate
from farspan.planning.speed.timing import Timing

RATES = Rates(
    linear_tflops=400,
    attention_tflops=250,
    weights_gbs=1800,
    cache_gbs=2600,
    request_seconds=0.004,
    token_seconds=1e-6,
)
H100 = RATES.model_dump() | {"gpu": "H100 80GB", "model": "m", "dtype": "bfloat16", "longest": 8192}
CPU = H100 | {"gpu": None, "dtype": "float32"}


def deployed(config, **options):
    return Deployment(read_shape(config, strict=True), gpu_table()[0], Options(**options))


def measured(timing, n):
    warm = timing.first_token(n, n - 32)
    return Measured(n, timing.first_token(n), timing.step(n, 1), warm, n - 32)


@pytest.mark.parametrize("tp", [1, 2])
def test_it_recovers_the_rates_behind_the_times(llama, tp):
    truth = Timing(deployment := deployed(llama, tp=tp), RATES)
    found = calibrate("m", deployment, [measured(truth, n) for n in (1024, 8192, 32768)])
    assert found.model_dump(include=set(Rates.model_fields)) == pytest.approx(dict(RATES), rel=0.01)
    made = plan(llama, Options(calibration=found, tp=tp, context=131072))
    assert made.ttft_seconds == pytest.approx(truth.first_token(131072), rel=0.01)
    assert "a longer context, another model" in " ".join(made.notes)


def test_noise_and_a_server_with_no_cache_give_no_absurd_rate(llama):
    points = [Measured(1000, 0.2, 0.011, 0.2, 968), Measured(2000, 0.35, 0.010, 0.36, 1968)]
    found = calibrate("m", deployed(llama), points)
    assert found.weights_gbs == found.cache_gbs and found.request_seconds == 0
    made = plan(llama, Options(calibration=found, context=2000))
    assert made.ttft_seconds == pytest.approx(0.35, rel=0.15)
    with pytest.raises(PlanError, match="two lengths"):
        calibrate("m", deployed(llama), points[:1])


def test_a_cpus_calibration_gives_speeds_and_costs(folder, tmp_path, capsys):
    (tmp_path / "results.json").write_text(json.dumps({"benchmark": "ttft", "calibration": CPU}))
    flags = "--calibration", str(tmp_path), "--kv-pool-gib", "40", "--gpu-price", "1"
    assert main(["plan", str(folder), *flags]) == 0
    printed = capsys.readouterr().out
    assert "float32" in printed and "First token" in printed and "calibrated on m" in printed


@pytest.mark.parametrize(
    ("values", "options", "cause"),
    [
        (H100, {"gpu": "l4"}, "is of H100 80GB, and the plan of L4"),
        (H100, {"dtype": "fp32"}, "--dtype bfloat16"),
        (CPU, {"gpu": "h100"}, "outside the GPU table"),
        (CPU, {}, "--kv-pool-gib"),
        (CPU, {"kv_pool_gib": 1, "tp": 2}, "--tp"),
    ],
)
def test_rates_are_not_used_for_another_device(llama, values, options, cause):
    with pytest.raises(PlanError, match=cause):
        plan(llama, Options(calibration=Calibration(**values), **options))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{", "not valid JSON"),
        ('{"benchmark": "load"}', "farspan bench ttft"),
        ('{"benchmark": "ttft"}', "holds no calibration"),
        (json.dumps({"benchmark": "ttft", "calibration": CPU | {"cache_gbs": 0}}), "cache_gbs"),
    ],
)
def test_a_bad_file_names_its_fault(tmp_path, text, cause):
    (file := tmp_path / "results.json").write_text(text)
    with pytest.raises(PlanError, match=cause):
        read_calibration(file)

"""What can be checked of the docs with no server. `tests/e2e/test_examples.py` runs the rest."""

import json
import os
import re
import shlex
import subprocess
import sys
import tomllib

import pytest

from farspan.cli.main import parse
from farspan.engine.launcher.launch import environment, resolved
from farspan.planning.gpus import gpu_table
from farspan.settings import Settings
from manual import PAGES, ROOT, blocks, commands, takes_the_machine

PARSE = """
import json, sys
from farspan.engine.launcher.launch import parse_flags
for flags in json.loads(sys.argv[1]):
    parse_flags(flags, "cpu")
"""


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for target, _, anchor in (
        link.partition("#") for link in re.findall(r"\]\((\S+?)\)", PAGES[page])
    ):
        if "://" not in target:
            path = (page.parent / target).resolve() if target else page
            assert path.exists(), target
            headings = re.findall(r"^#+ (.+)", PAGES.get(path, ""), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
            assert not anchor or anchor in anchors, f"{target}#{anchor}"


def test_commands_that_start_servers_and_benchmarks_are_understood():
    lines = [line.replace(" NAME ", " ttft ") for line in commands() if takes_the_machine(line)]
    parsed = [parse(shlex.split(line)[1:]) for line in lines]
    for_vllm = [flags for args in parsed if (flags := args.vllm_flags)]
    for_vllm += [[args.model, *args.flags] for args in parsed if hasattr(args, "flags")]
    assert len(parsed) > 5 and len(for_vllm) > 1
    given = environment(resolved(Settings(), gpus=0), dict(os.environ))
    subprocess.run([sys.executable, "-c", PARSE, json.dumps(for_vllm)], env=given, check=True)


def test_toml_examples_can_be_read(tmp_path):
    (gpus,) = (text for _, _, text in blocks("toml") if "gpu" in tomllib.loads(text))
    (file := tmp_path / "gpus.toml").write_text(gpus)
    assert len(gpu_table(file)) == len(gpu_table()) + 1


def test_every_option_and_series_is_documented():
    manual, internal = "".join(PAGES.values()), {"verdict", "fallback", "tier_fault"}
    for name in set(Settings.model_fields) - internal:
        assert f"--{name.replace('_', '-')}" in manual or f"FARSPAN_{name.upper()}" in manual, name
    series = re.findall(r'"(farspan_\w+)"', (ROOT / "server/farspan/metrics.py").read_text())
    assert series and not [name for name in series if name not in manual]

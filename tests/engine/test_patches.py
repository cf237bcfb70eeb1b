"""The list of patches, against vLLM's source and against our own."""

import ast
import re
from pathlib import Path

import pytest

import farspan
from farspan.engine import patch_check
from farspan.engine.patch_check import check_patches, faults, source_of
from farspan.engine.patches import PATCHES
from farspan.errors import IncompatibleEngine

EVERY = [patch for patches in PATCHES.values() for patch in patches]
OURS = Path(farspan.__file__).parent


def after(monkeypatch, old, new):
    """The error of a start-up on a vLLM whose source was edited so."""
    monkeypatch.setattr(patch_check, "source_of", lambda name: source_of(name).replace(old, new))
    with pytest.raises(IncompatibleEngine) as refusal:
        check_patches(*PATCHES)
    return str(refusal.value)


def test_every_target_is_in_the_installed_source():
    check_patches(*PATCHES)


@pytest.mark.parametrize("patch", EVERY, ids=lambda patch: patch.place)
def test_a_renamed_target_is_named(patch):
    names = [re.match(r"\w+", t)[0] for t in patch.targets if not t.startswith("only ")]
    source = source_of(patch.place.partition(":")[0])
    renamed = re.sub(rf"\b({'|'.join(names)})\b", r"\1_2", source)
    found = list(faults([patch], lambda _: renamed))
    assert all(any(f", {name} " in fault for fault in found) for name in names)


def test_a_new_parameter_is_named(monkeypatch):
    error = after(monkeypatch, "def popleft_n(self, n: int", "def popleft_n(self, n: int, why")
    assert "popleft_n(n) has become popleft_n(n, why)" in error


def test_an_override_that_is_no_longer_called_is_named(monkeypatch):
    error = after(monkeypatch, "self._clip_prefill_chunk_end(", "self._clip(")
    assert "schedule no longer uses _clip_prefill_chunk_end" in error


def test_a_second_way_into_the_engine_core_is_named(monkeypatch):
    old = "    async def abort_requests_async("
    new = f"    def add_fast(self, r): self._send_input(EngineCoreRequestType.ADD, r)\n{old}"
    assert "ADD is now used by add_fast" in after(monkeypatch, old, new)


def test_a_module_that_has_moved_is_named():
    moved = EVERY[0]._replace(place="vllm.no.such:Class")
    assert list(faults([moved], source_of)) == ["vllm.no.such:Class is missing"]


def test_every_private_name_of_others_that_we_use_is_listed():
    files = [file for folder in ("engine", "api") for file in (OURS / folder).rglob("*.py")]
    nodes = [node for file in files for node in ast.walk(ast.parse(file.read_text()))]
    used = {
        node.attr
        for node in nodes
        if isinstance(node, ast.Attribute)
        and re.match("_[a-z]", node.attr)
        and not re.fullmatch(r"self|other|queue|torch\.ops\..*", ast.unparse(node.value))
    } - {"_replace"}
    listed = {word for patch in EVERY for t in patch.targets for word in re.findall(r"\w+", t)}
    assert "_tokenize_prompt" in used and not used - listed

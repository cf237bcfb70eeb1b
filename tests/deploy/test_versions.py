import re
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
DOCKERFILE = (ROOT / "Dockerfile.cuda").read_text()


def test_the_manifests_name_this_release():
    manifests = "".join(file.read_text() for file in (ROOT / "deploy").glob("*.yaml"))
    assert set(re.findall(r"image: farspan:(\S+)", manifests)) == {PROJECT["version"]}


def test_the_image_is_of_the_pinned_vllm():
    (tag,) = re.findall(r"^FROM vllm/vllm-openai:v(\S+)", DOCKERFILE, re.MULTILINE)
    assert f"vllm=={tag}" in PROJECT["dependencies"]


def test_the_image_installs_with_uv_which_keeps_vllms_nccl():
    assert re.findall(r"(\S+) pip install", DOCKERFILE) == ["uv"]

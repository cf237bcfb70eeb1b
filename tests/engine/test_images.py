"""Images, counted by a real vision model's processor through vLLM's renderer. No engine runs."""

import asyncio
import base64
import copy
import io
import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from PIL import Image
from vllm.config import DeviceConfig, ModelConfig, VllmConfig
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.renderers import ChatParams, TokenizeParams, renderer_from_config

from conversations import text
from farspan.compaction.budget import Policy
from farspan.compaction.cache import Cache
from farspan.compaction.compactor import Compactor
from farspan.compaction.history import History
from farspan.compaction.token_counts import TokenCounts
from farspan.engine.frontend.rendering import Rendering, adopt_tokenization
from farspan.engine.frontend.seam import Seam
from farspan.exchange import Exchange, current_exchange
from farspan.tenants import Tenant
from farspan.tokens.offline import OfflineCounter

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"


def look(shade):
    Image.new("RGB", (400, 100), (shade, 0, 0)).save(png := io.BytesIO(), "PNG")
    url = f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
    parts = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": "Colour?"}]
    return {"role": "user", "content": parts}


def new_renderer(**options):
    model = ModelConfig(MODEL, **options)
    return renderer_from_config(VllmConfig(model_config=model, device_config=DeviceConfig("cpu")))


def new_seam(**options):
    renderer = new_renderer(**options)
    seam = Seam(renderer.model_config, renderer, request_logger=None)
    seam.tokens, seam.threads = adopt_tokenization(renderer), ThreadPoolExecutor(1)
    return seam


async def prompt_of(seam, message, tenant=None):
    current_exchange.set(Exchange(0, tenant))
    request = ChatCompletionRequest(messages=[copy.deepcopy(message)])
    return (await seam.preprocess_chat(request, [message]))[1][0]


def test_recent_images_stay_and_are_counted_at_their_true_size():
    messages = [m for n in range(8) for m in (look(n), {"role": "assistant", "content": "Red."})]
    messages.append({"role": "user", "content": "Is <image> the last one?"})

    def fit(counter):
        return Compactor(History(messages), Policy(2048), TokenCounts(counter), Cache(0)).fit()

    async def served():
        renderer = new_renderer()
        chat = ChatParams(chat_template_kwargs={"add_generation_prompt": True})
        unbounded = TokenizeParams(max_total_tokens=None, add_special_tokens=False)
        rendering = Rendering(renderer, adopt_tokenization(renderer), chat, unbounded, {})
        result = await asyncio.to_thread(fit, rendering)
        return result, (await asyncio.to_thread(rendering.render, result.messages))[1]

    result, prompt = asyncio.run(served())
    images = prompt["mm_placeholders"]["image"]
    assert result.messages[-3:] == messages[-3:]
    assert 1 <= len(images) < 8
    assert 300 * len(images) < result.report.tokens_after == len(prompt["prompt_token_ids"]) <= 1920
    assert "<farspan-user>Colour?\n\n[image]</farspan-user>" in text(result.messages[0])
    offline = fit(OfflineCounter(MODEL))
    assert (offline.messages, offline.report) == (result.messages, result.report)


def test_an_images_uuid_names_it_for_one_tenant_only():
    async def names():
        seam, message, found = new_seam(), look(9), []
        message["content"][0]["uuid"] = "logo"
        for name in ("ann", "ann", "bob"):
            prompt = await prompt_of(seam, message, Tenant(name, name.encode()))
            found += prompt["mm_hashes"]["image"]
        return found

    first, again, other = asyncio.run(names())
    assert first == again != other


SERVE = """
import json, sys
from farspan.cli.main import main
from farspan.engine.launcher import launch
parse = launch.parse_flags
def stop_before_serving(*arguments):
    from vllm.entrypoints.cli.serve import ServeSubcommand
    ServeSubcommand.cmd = staticmethod(lambda args: print(json.dumps(args.allowed_media_domains)))
    return parse(*arguments)
launch.parse_flags = stop_before_serving
sys.exit(main(["serve", *sys.argv[1:]]))
"""


def test_with_keys_the_server_fetches_no_image(tmp_path):
    (keys := tmp_path / "keys.toml").write_text(f'[tenant.ann]\nkeys = ["{"a" * 16}"]\n')
    own = {**os.environ, "FARSPAN_HOME": str(tmp_path), "FARSPAN_DEVICE": "cpu"}
    printed = subprocess.check_output([sys.executable, "-c", SERVE, "--keys", keys], env=own)
    domains, fetched = json.loads(printed.splitlines()[-1]), []

    class Site(BaseHTTPRequestHandler):
        def do_GET(self):
            fetched.append(self.path)
            self.send_error(404)

    async def send(url):
        seam, linked = new_seam(allowed_media_domains=domains), look(9)
        assert (await prompt_of(seam, look(9)))["mm_placeholders"]["image"]
        linked["content"][0]["image_url"]["url"] = url
        with pytest.raises(Exception, match="allowed domains"):
            await prompt_of(seam, linked)

    with HTTPServer(("127.0.0.1", 0), Site) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        asyncio.run(send(f"http://127.0.0.1:{site.server_port}/logo.png"))
        site.shutdown()
    assert fetched == []

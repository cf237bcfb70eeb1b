"""Counts prompts as the server does, with transformers alone.

Importing the renderer of vLLM takes many seconds. In its place this hands the template the same
shapes that vLLM hands it; an end-to-end test holds the two to the same counts.
"""

import re
from contextlib import suppress
from functools import cached_property
from typing import Any

import jinja2
import transformers  # its names load on first use, and those for images take seconds

from farspan.compaction.messages import Wire, arguments_of, media_of, text_key, text_of
from farspan.compaction.token_counts import must_alternate
from farspan.errors import FarspanError, RequestError
from farspan.tokens.encoding import Tokens
from farspan.tokens.markers import Markers, unsealed

_LOOPS_OVER_PARTS = re.compile(r"for \w+ in \w+(?:\.content|\[.content.\])|render_content")


class OfflineCounter:
    def __init__(self, model: str, tools: list[Wire] | None = None) -> None:
        self._tokenizer = _load_tokenizer(model)
        self._model = model
        self._template = self._tokenizer.chat_template or _processors_template(model)
        if not self._template:
            raise FarspanError(f"{model!r} has no chat template: name an instruction-tuned model")
        self._wants_parts = _LOOPS_OVER_PARTS.search(str(self._template)) is not None
        self._image_tokens: dict[str, int] = {}
        markers = Markers(self._tokenizer.added_tokens_decoder.values(), str(self._template))
        self.tokens = Tokens(self._tokenizer, markers, lazy=True)
        self.tools = tools

    def window(self) -> int:
        try:
            config = transformers.AutoConfig.from_pretrained(self._model).get_text_config()
            return int(config.max_position_embeddings)
        except (AttributeError, ImportError, OSError, ValueError):
            raise FarspanError(
                f"{self._model!r} does not state its window: give --window"
            ) from None

    @cached_property
    def alternates(self) -> bool:
        return must_alternate(self.prompt)

    def text(self, text: str) -> int:
        return self.tokens.count(text)

    def prompt(self, messages: list[Wire]) -> int:
        media = sum(self._expansion(part) for message in messages for part in media_of(message))
        return len(self.ids(messages)) + media

    def ids(self, messages: list[Wire], **options: Any) -> list[int]:
        """An image is one placeholder here."""
        markers, tools = self.tokens.markers, options.pop("tools", self.tools)
        conversation = [self._shaped(message) for message in markers.seal_messages(messages)]
        if "developer" not in str(self._template):
            conversation = _without_developer(conversation)
        try:
            text = self._tokenizer.apply_chat_template(
                conversation,
                tools=markers.seal([_tool(tool) for tool in tools]) if tools else None,
                chat_template=self._template if isinstance(self._template, str) else None,
                tokenize=False,
                **{"add_generation_prompt": True, **options},
            )
        except (jinja2.TemplateError, TypeError) as error:
            reason = unsealed(str(error))
            raise RequestError(f"the chat template rejects these messages: {reason}") from error
        return self.tokens.encode(text, add_special_tokens=False)

    def _shaped(self, message: Wire) -> Wire:
        content = message.get("content")
        parts = (
            content if isinstance(content, list) else [{"text": content}] * (content is not None)
        )
        shaped = {**message, "content": text_of(message)}
        if media_of(message) or (self._wants_parts and message["role"] != "tool"):
            shaped["content"] = [
                {"type": "text", "text": part[key]}
                if (key := text_key(part))
                else {"type": "image"}
                for part in parts
            ]
        if reasoning := message.get("reasoning"):
            shaped["reasoning_content"] = reasoning
        if calls := shaped.pop("tool_calls", None):
            shaped["tool_calls"] = [
                {**call, "function": {**call["function"], "arguments": arguments_of(call)}}
                for call in calls
            ]
        return shaped

    def _expansion(self, part: Wire) -> int:
        """How many tokens the processor adds to an image's placeholder."""
        from transformers.image_utils import load_image

        source = part.get("image_url")
        url = source.get("url") if isinstance(source, dict) else source
        if not isinstance(url, str) or not url.startswith("data:image/"):
            raise RequestError(
                f"cannot count a {part.get('type')!r} part offline: only images in data: URLs"
            )
        if url not in self._image_tokens:
            processor = self._processor
            if not hasattr(processor, "image_token"):
                raise RequestError(f"{self._model!r} does not take images")
            try:
                image = load_image(url)
            except ValueError:
                raise RequestError("an image's data: URL does not hold an image") from None
            text = str(processor.image_token)
            encoded = processor(text=[text], images=[[image]], add_special_tokens=False)
            self._image_tokens[url] = len(encoded["input_ids"][0]) - 1
        return self._image_tokens[url]

    @cached_property
    def _processor(self) -> Any:
        return transformers.AutoProcessor.from_pretrained(self._model)  # type: ignore[no-untyped-call]


def _load_tokenizer(model: str) -> Any:
    """A whole copy in the hub's cache serves without a look at the network."""
    load = transformers.AutoTokenizer.from_pretrained
    with suppress(OSError, ValueError):
        if (cached := load(model, local_files_only=True)).chat_template:
            return cached
    try:
        return load(model)
    except (OSError, ValueError) as error:
        reason = str(error).partition("\n")[0]
        raise FarspanError(f"cannot load the tokenizer of {model!r}: {reason}") from error


def _processors_template(model: str) -> Any:
    """Read without making the processor, which needs torch."""
    with suppress(OSError, ValueError):
        return transformers.ProcessorMixin.get_processor_dict(model)[0].get("chat_template")


def _tool(tool: Wire) -> Wire:
    """The keys and the order in which vLLM's request model spells a tool."""
    function = tool["function"]
    known = {key: function.get(key) for key in ("name", "description", "parameters")}
    given = {key: function[key] for key in ("strict",) if function.get(key) is not None}
    return {"type": "function", "function": known | given}


def _without_developer(conversation: list[Wire]) -> list[Wire]:
    """For a template with no developer role, vLLM joins these and all system messages in one."""
    if all(message["role"] != "developer" for message in conversation):
        return conversation
    roles = "system", "developer"
    text = "\n\n".join(filter(None, (text_of(m) for m in conversation if m["role"] in roles)))
    return [
        {"role": "system", "content": text},
        *(m for m in conversation if m["role"] not in roles),
    ]

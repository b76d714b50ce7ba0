"""Calls a node's one address with OpenAI's client. Its argument is the base URL, and its keys come as variables."""

import os
import sys
from collections.abc import Callable
from typing import Any

import openai


def client(key: str) -> openai.OpenAI:
    return openai.OpenAI(base_url=sys.argv[1], api_key=key, max_retries=0)


def chat(asker: openai.OpenAI, model: str, text: str = "hi") -> str:
    stream = asker.chat.completions.create(model=model, messages=[{"role": "user", "content": text}], stream=True)
    return "".join(chunk.choices[0].delta.content or "" for chunk in stream)


def refusal(call: Callable[[], Any]) -> tuple[str, str | None]:
    try:
        call()
    except openai.APIStatusError as error:
        return type(error).__name__, error.code
    raise AssertionError("it was not refused")


one, both, keyless = client(os.environ["KEY_OF_ONE"]), client(os.environ["KEY_OF_BOTH"]), client("none")
listed = [[model.id for model in asker.models.list()] for asker in (one, both, keyless)]
assert listed == [["free", "org/one"], ["free", "org/one", "two"], ["free"]], listed
assert both.models.retrieve("org/one").owned_by == "one"

for model in ["org/one", "two", "free", "two", "two", "two"]:
    assert chat(both, model) == f"{model} read 2"
assert chat(both, "two", "x" * 5_000_000) == "two read 5000000"
assert chat(keyless, "free") == "free read 2"
heard = both.audio.transcriptions.create(model="two", file=("sound.wav", b"~" * 100_000))
assert heard.text == "two heard 100000"

assert refusal(lambda: chat(one, "two")) == ("NotFoundError", "model_not_found")
assert refusal(lambda: chat(keyless, "two")) == ("AuthenticationError", "invalid_api_key")
assert refusal(lambda: client("bsk_" + "0" * 40).models.list()) == ("AuthenticationError", "invalid_api_key")
assert refusal(lambda: both.files.list()) == ("BadRequestError", "invalid_request")
assert refusal(lambda: chat(both, "two", "x" * 40_000_000)) == ("APIStatusError", "request_too_large")

"""Streams an answer from each model that a key opens. OPENAI_BASE_URL and OPENAI_API_KEY say where, and which key."""

import os
import sys
import time

import openai

client = openai.OpenAI(base_url=os.environ["OPENAI_BASE_URL"], max_retries=0)
question = sys.argv[1]
for model in [model.id for model in client.models.list()]:
    began = time.monotonic()
    stream = client.chat.completions.create(
        model=model, messages=[{"role": "user", "content": question}], stream=True, temperature=0, max_tokens=30
    )
    print(f"{model}, after {time.monotonic() - began:.1f} s: ", end="")
    for chunk in stream:
        print((chunk.choices[0].delta.content or "").replace("\n", " "), end="", flush=True)
    print()

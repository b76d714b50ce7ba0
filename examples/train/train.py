"""Trains a small language model on Python's own manual. It saves on SIGTERM, and resumes where it last saved."""

import argparse
import signal
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from model import CONTEXT, Floats, Model, Tokens
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer

BATCH = 256
REPORT_EVERY = 100
# One paragraph in this many is kept from training, and the loss is measured on those.
HOLD_OUT_EVERY = 20


def load_data(pretrained: Path) -> tuple[Floats, Tokens, Tokens]:
    """Gives the embeddings of the manual's tokens, and its windows of tokens to train on and to hold out."""
    tokenizer = Tokenizer.from_file(pretrained / "tokenizer.json")
    tokenizer.padding = None
    tokenizer.truncation = None
    encoder = tokenizer.compile()
    # The manual repeats some of its paragraphs, and none may be on both sides.
    paragraphs = dict.fromkeys(paragraph for topic in topics.values() for paragraph in topic.split("\n\n"))
    training: list[int] = []
    held_out: list[int] = []
    for number, paragraph in enumerate(paragraphs):
        side = training if number % HOLD_OUT_EVERY else held_out
        side.extend(encoder.encode(paragraph).ids)
    vocabulary = np.unique(training + held_out)

    def windows(ids: list[int]) -> Tokens:
        return np.lib.stride_tricks.sliding_window_view(np.searchsorted(vocabulary, ids), CONTEXT + 1)

    embeddings = load_file(pretrained / "model.safetensors")["embeddings.word_embeddings.weight"]
    return embeddings[vocabulary], windows(training), windows(held_out)


def save(model: Model, step: int, checkpoint: Path) -> None:
    """Writes under another name and renames, so that the checkpoint is whole at every instant."""
    checkpoint.parent.mkdir(parents=True, exist_ok=True)
    draft = checkpoint.with_suffix(".draft")
    save_file({**model.tensors, "step": np.array([step])}, draft)
    draft.replace(checkpoint)


def restore(model: Model, checkpoint: Path) -> int:
    """Loads the checkpoint if there is one, and gives its step."""
    if not checkpoint.exists():
        return 0
    model.tensors = load_file(checkpoint)
    return int(model.tensors.pop("step")[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pretrained", type=Path, required=True, help="the folder of a BERT model and its tokenizer")
    parser.add_argument("--resume", type=Path, required=True, help="the checkpoint to start from, if it exists")
    parser.add_argument("--save", type=Path, required=True, help="where checkpoints go")
    parser.add_argument("--steps", type=int, required=True, help="the step at which training is complete")
    options = parser.parse_args()

    # The handler only takes note, since a step that is half done must not be saved.
    signals: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: signals.append(number))
    embeddings, training, held_out = load_data(options.pretrained)
    model = Model(embeddings)
    step = restore(model, options.resume)

    def report(event: str) -> None:
        print(f"{event} at step {step}, loss {model.loss(held_out):.4f}", flush=True)

    report("resumed" if step else "started")
    while step < options.steps and not signals:
        step += 1
        # A batch depends on its step alone, so a resumed run sees the batches that an unbroken one would.
        model.learn(np.random.default_rng(step).choice(training, BATCH), step)
        if step % REPORT_EVERY == 0 and step < options.steps:
            save(model, step, options.save)
            report("saved")
    save(model, step, options.save)
    report("stopped" if step < options.steps else "finished")


if __name__ == "__main__":
    main()

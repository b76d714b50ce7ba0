"""A head that predicts the next token from a pretrained model's embeddings of the last few, and its optimizer."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Tokens = NDArray[np.int64]
Tensors = dict[str, Floats]

CONTEXT = 3
HIDDEN = 256
LEARNING_RATE = 1e-3
# How much of its running mean and variance Adam keeps in a step.
MEAN_DECAY = 0.9
VARIANCE_DECAY = 0.999


class Model:
    """The frozen embeddings, the head's weights, and Adam's averages of their gradients."""

    def __init__(self, embeddings: Floats) -> None:
        vocabulary, width = embeddings.shape
        random = np.random.default_rng(0)
        weights = {
            "hidden": random.standard_normal((CONTEXT * width, HIDDEN), np.float32) / (CONTEXT * width) ** 0.5,
            "output": np.zeros((HIDDEN, vocabulary), np.float32),
            "bias": np.zeros(vocabulary, np.float32),
        }
        self.embeddings = embeddings / embeddings.std()
        # All that training changes, and so all that a checkpoint holds.
        self.tensors: Tensors = {}
        for name, weight in weights.items():
            self.tensors[name] = weight
            self.tensors[f"{name}.mean"] = np.zeros_like(weight)
            self.tensors[f"{name}.variance"] = np.zeros_like(weight)

    def forward(self, windows: Tokens) -> tuple[Floats, Floats, Floats]:
        """Gives the inputs, the hidden layer, and the probabilities of each window's last token."""
        inputs = self.embeddings[windows[:, :-1]].reshape(len(windows), -1)
        hidden = np.maximum(inputs @ self.tensors["hidden"], 0)
        logits = hidden @ self.tensors["output"] + self.tensors["bias"]
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        return inputs, hidden, odds / odds.sum(axis=1, keepdims=True)

    def loss(self, windows: Tokens) -> float:
        """The mean cross-entropy, in nats."""
        _, _, probabilities = self.forward(windows)
        return float(-np.log(probabilities[np.arange(len(windows)), windows[:, -1]]).mean())

    def gradients(self, windows: Tokens) -> Tensors:
        inputs, hidden, error = self.forward(windows)
        error[np.arange(len(windows)), windows[:, -1]] -= 1
        error /= len(windows)
        hidden_error = (error @ self.tensors["output"].T) * (hidden > 0)
        return {"hidden": inputs.T @ hidden_error, "output": hidden.T @ error, "bias": error.sum(axis=0)}

    def learn(self, windows: Tokens, step: int) -> None:
        """Takes one step of Adam. Steps count from 1."""
        rate = LEARNING_RATE * (1 - VARIANCE_DECAY**step) ** 0.5 / (1 - MEAN_DECAY**step)
        for name, gradient in self.gradients(windows).items():
            mean = self.tensors[f"{name}.mean"]
            variance = self.tensors[f"{name}.variance"]
            mean += (1 - MEAN_DECAY) * (gradient - mean)
            variance += (1 - VARIANCE_DECAY) * (gradient * gradient - variance)
            self.tensors[name] -= rate * mean / (np.sqrt(variance) + 1e-8)

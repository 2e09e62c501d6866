"""Times an epoch of the convolutional model on FewRel, in the server and in PyTorch."""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn

from ..server import Server, seconds
from . import model
from .corpora import Pair, fewrel

RELATIONS, WIDTH, FILTERS, DIMENSIONS, NEGATIVES, BATCH, EPOCHS = 16, 50, 100, 10, 5, 100, 3


class Network(nn.Module):
    def __init__(self, words: int, entities: int, sparse: bool) -> None:
        super().__init__()
        self.words = nn.Embedding(words, WIDTH, 0, sparse=sparse)
        self.entities = nn.Embedding(entities, DIMENSIONS + 1, sparse=sparse)
        self.convolutions = nn.ModuleList(nn.Conv1d(WIDTH, FILTERS, 3, padding=1) for _ in range(3))
        self.output = nn.Linear(FILTERS, RELATIONS)
        self.relations = nn.Linear(RELATIONS, (DIMENSIONS + 1) ** 2, bias=False)

    def pool(self, convolution: nn.Module, part: Tensor) -> Tensor:
        part = part[:, : (part > 0).sum(1).max()]
        return convolution(self.words(part).mT).masked_fill(part[:, None] == 0, -9).max(2).values.tanh()

    def forward(self, parts: list[Tensor], candidates: Tensor) -> Tensor:
        """The loss. A 1 after each entity's vector makes the preferences part of the bilinear form."""
        logs = self.output(sum(map(self.pool, self.convolutions, parts))).log_softmax(1)
        probabilities, mean = logs.exp(), logs.exp().mean(0)
        form = self.relations(probabilities).view(-1, DIMENSIONS + 1, DIMENSIONS + 1)
        vectors, biases = self.entities(candidates).split(DIMENSIONS, 3)
        vectors = nn.functional.pad(vectors, (0, 1), value=1.0)
        wanted = torch.stack([form @ vectors[:, 1, 0, :, None], form.mT @ vectors[:, 0, 0, :, None]], 1)
        scores = (vectors @ wanted + biases).squeeze(3) * torch.tensor([1] + [-1] * NEGATIVES)
        skewness, distance = -(probabilities * logs).sum(1).mean(), (mean * (mean * RELATIONS).log()).sum()
        return -nn.functional.logsigmoid(scores).mean() + 0.01 * skewness + 0.02 * distance


def pytorch_epoch(pairs: list[Pair], sparse: bool) -> Callable[[], None]:
    words, entities = {"": 0}, dict[str, int]()

    def numbers(text: str) -> Tensor:
        return torch.tensor([words.setdefault(word, len(words)) for word in text.lower().split()])

    texts = [(f"{pair.prefix} <1>", f"<1> {pair.infix} <2>", f"<2> {pair.suffix}") for pair in pairs]
    parts = [nn.utils.rnn.pad_sequence(list(map(numbers, part)), True) for part in zip(*texts, strict=True)]
    mentions = torch.tensor([[entities.setdefault(entity, len(entities)) for entity in pair[:2]] for pair in pairs])
    network = Network(len(words), len(entities), sparse)
    parameters = list(network.parameters())
    optimisers: list[torch.optim.Optimizer] = [torch.optim.Adam(parameters[2 * sparse :], 0.005, fused=True)]
    optimisers += [torch.optim.SparseAdam(parameters[:2], 0.005)] if sparse else []

    def epoch() -> None:
        for rows in torch.randperm(len(pairs)).split(BATCH):
            drawn = mentions.flatten()[torch.randint(mentions.numel(), (len(rows), 2, NEGATIVES))]
            network.zero_grad()
            network([part[rows] for part in parts], torch.cat([mentions[rows, :, None], drawn], 2)).backward()
            for optimiser in optimisers:
                optimiser.step()

    return epoch


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path, help="a folder with the folder fewrel")
pairs = fewrel(parser.parse_args().data)

print("| An epoch | Seconds | CPU seconds |\n|---|---|---|")
with Server() as server:
    model.create(server, pairs, RELATIONS, "pcnn")
    times = []
    # The difference leaves out reading, scoring and storing.
    for epochs in (1, 1 + EPOCHS):
        start, cpu = time.perf_counter(), model.spent(server, f"TRAIN MODEL m WITH (epochs = {epochs})")
        times.append((time.perf_counter() - start, cpu))
    print(
        "| Marginalia | {:.2f} | {:.2f} |".format(
            *((long - short) / EPOCHS for short, long in zip(*times, strict=True))
        )
    )
for sparse in (False, True):
    epoch = pytorch_epoch(pairs, sparse)
    epoch()
    start = time.process_time()
    wall = sum(seconds(epoch) for _ in range(EPOCHS))
    name = "sparse" if sparse else "fused"
    print(f"| PyTorch, {name} Adam | {wall / EPOCHS:.2f} | {(time.process_time() - start) / EPOCHS:.2f} |")

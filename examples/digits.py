"""Read handwritten digits one pixel at a time, with a cell of one's own inside a PyTorch model.

    python examples/digits.py
    torchrun --nproc-per-node 2 examples/digits.py

The 1,797 images of 8 by 8 pixels come with scikit-learn. They are from "Optical Recognition of Handwritten
Digits", by E. Alpaydin and C. Kaynak, in the UCI Machine Learning Repository.
"""

import gc
import os
from pathlib import Path

import numpy as np
import torch
import torch.distributed as distributed
import typer
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sympy import Eq, tanh
from torch import Tensor, nn

from srngen import Input, Param, Recurrence, Var, dims, layer_norm, sigmoid, split, t
from srngen.torch import Layer

BATCH = 64
RATE = 0.01


def time_scales(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Gate biases that make the units remember for anything from two pixels to half an image."""
    return np.log(rng.uniform(1, 32, shape))


def cell() -> Recurrence:
    """One gate, a normalised update, and a look at the pixel above, which came a row ago."""
    X, H, ROW = dims(X=1, H=64, ROW=8)
    x, h = Input("x", X), Var("h", H)
    W, V, U = Param("W", 2 * H, X), Param("V", 2 * H, X), Param("U", 2 * H, H)
    gate, update = split(W @ x[t] + V @ x[t - ROW] + U @ h[t - 1] + Param("b", 2 * H), 2)
    keep = sigmoid(gate + Param("memory", H, init=time_scales))
    return Recurrence(Eq(h[t], keep * h[t - 1] + (1 - keep) * tanh(layer_norm(update))), outputs=[h])


class Classifier(nn.Module):
    def __init__(self, hidden: int = 64) -> None:
        super().__init__()
        self.reader = Layer(cell(), {"H": hidden}, batch_first=True)
        self.decide = nn.Linear(hidden, 10)

    def forward(self, images: Tensor) -> Tensor:
        _, state = self.reader(images[:, :, None])
        return self.decide(state["h"])


def train(model: nn.Module, images: Tensor, labels: Tensor, epochs: int, rank: int, processes: int) -> None:
    """All processes draw the same batches, and each takes its share of every one."""
    optimiser = torch.optim.AdamW(model.parameters(), RATE)
    batches = len(images) // BATCH
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, RATE, total_steps=epochs * batches)
    for epoch in range(1, epochs + 1):
        for batch in torch.randperm(len(images)).split(BATCH)[:batches]:
            share = batch[rank::processes]
            loss = nn.functional.cross_entropy(model(images[share]), labels[share])
            optimiser.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimiser.step()
            schedule.step()
        if rank == 0 and epoch % 5 == 0:
            print(f"epoch {epoch}: loss {loss.item():.3f}")


def draw(images: np.ndarray, labels: np.ndarray, answers: np.ndarray, path: Path) -> None:
    figure = Figure(figsize=(8, 3.6), layout="constrained")
    right = answers == labels
    for row, chosen, title in zip(figure.subfigures(2), (right, ~right), ("Read", "Misread"), strict=True):
        row.suptitle(f"{title}: {chosen.sum()} held-out digits, of which the first are shown")
        for column, index in enumerate(np.flatnonzero(chosen)[:8], 1):
            axes = row.add_subplot(1, 8, column, xticks=[], yticks=[])
            axes.imshow(images[index].reshape(8, 8), cmap="gray_r")
            axes.set_xlabel(f"{labels[index]} as {answers[index]}")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)
    print(f"Wrote {path}")


def main(epochs: int = 30, out: Path = Path("out")) -> float:
    rank, processes = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    on_gpu = torch.cuda.device_count() >= int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    device = f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if on_gpu else "cpu"
    if on_gpu:
        torch.cuda.set_device(device)
    pixels, digits = load_digits(return_X_y=True)
    parts = train_test_split(np.float32(pixels / 16), digits, stratify=digits, random_state=0)
    images, test_images, labels, test_labels = (torch.tensor(part, device=device) for part in parts)

    torch.manual_seed(0)
    model = Classifier().to(device)
    if processes > 1:
        distributed.init_process_group("nccl" if on_gpu else "gloo")
        train(nn.parallel.DistributedDataParallel(model), images, labels, epochs, rank, processes)
        # gloo's threads abort the process if they still hold Python objects when it exits.
        distributed.barrier()
        gc.collect()
        distributed.destroy_process_group()
    else:
        train(model, images, labels, epochs, rank, processes)

    with torch.no_grad():
        answers = model(test_images).argmax(1)
    accuracy = (answers == test_labels).float().mean().item()
    if rank == 0:
        print(f"{accuracy:.1%} of {len(test_labels)} held-out digits are read correctly")
        draw(*(each.cpu().numpy() for each in (test_images, test_labels, answers)), out / "digits.png")
    return accuracy


if __name__ == "__main__":
    typer.run(main)

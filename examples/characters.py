"""A character model learns to spell from Python's own help pages, and then writes a page in one call.

Each character that it draws is the next step's input, without leaving the compiled loop.
"""

import re
from pathlib import Path
from pydoc_data.topics import topics
from string import ascii_lowercase

import numpy as np
from matplotlib.figure import Figure

import srngen
from srngen.learn import Adam, cross_entropy

SPECS = Path(__file__).with_name("character_specs.py")
ALPHABET = " " + ascii_lowercase
STEPS, BATCH = 48, 32


def excerpts(text: np.ndarray, rng: np.random.Generator, batch: int) -> np.ndarray:
    return text[rng.integers(len(text) - STEPS, size=batch) + np.arange(STEPS + 1)[:, None]]


def bits(logits: np.ndarray, following: np.ndarray) -> tuple[float, np.ndarray]:
    """The loss in bits a character, and its gradient."""
    return cross_entropy(logits, following, weight=1 / (following.size * np.log(2)))


def main(out: Path = Path("out")) -> dict[str, float]:
    rng = np.random.default_rng(0)
    # Some pages quote others, so each paragraph is taken once.
    paragraphs = dict.fromkeys("\n\n".join(topics.values()).lower().split("\n\n"))
    words = re.findall("[a-z]+", " ".join(paragraphs))
    text = np.array([ALPHABET.index(character) for character in " ".join(words)])
    training, held_out = np.split(text, [len(text) * 9 // 10])

    reader = srngen.compile(f"{SPECS}:reader")
    params, optimiser, losses = reader.init(0), Adam(rate=0.01), []
    for _ in range(600):
        batch = excerpts(training, rng, BATCH)
        outputs, _, pullback = reader.vjp(params, {"previous": batch[:-1]})
        loss, d_logits = bits(outputs["logits"], batch[1:])
        params = optimiser.step(params, pullback({"logits": d_logits}).params)
        losses.append(loss)

    counts = np.ones((len(ALPHABET), len(ALPHABET)))
    np.add.at(counts, (training[:-1], training[1:]), 1)
    batch = excerpts(held_out, rng, 500)
    network, _ = bits(reader(params, {"previous": batch[:-1]})[0]["logits"], batch[1:])
    bigrams, _ = bits(np.log(counts)[batch[:-1]], batch[1:])

    sampler = srngen.compile(f"{SPECS}:sampler")
    # Less noise is a lower temperature.
    outputs, _ = sampler(params, {"noise": 0.7 * rng.gumbel(size=(5000, 1, len(ALPHABET)))})
    sample = "".join(ALPHABET[int(token)] for token in outputs["token"][:, 0])
    known = np.isin(sample.split(), words).mean()
    print(f"Bits a character on text held out: {network:.2f}, against {bigrams:.2f} for bigrams.")
    print(f"{known:.0%} of the sample's words are in the text. It begins:\n{sample[:300]}")

    figure = Figure(figsize=(7, 3.5), layout="constrained")
    axes = figure.subplots()
    axes.plot(losses, label="training")
    axes.axhline(bigrams, color="grey", linestyle=":", label="bigrams")
    axes.set(title=f'"{sample[:70]}"', xlabel="update", ylabel="bits a character")
    axes.legend()
    out.mkdir(exist_ok=True)
    figure.savefig(out / "characters.png")
    print(f"Wrote {out / 'characters.png'}")
    return {"network": network, "bigrams": bigrams, "words": known}


if __name__ == "__main__":
    main()

"""Store one of each thing that a user can, with the results that it gives.

Run it from the root of a checkout of commit e3cc87c, under Python 3.11, as
`PYTHONPATH=. python PATH/TO/make.py`. The files stand for those that users hold, so no later commit may
write them again. The tests call the `*_results` functions on what they open.
"""

import json
import pickle
from contextlib import chdir
from itertools import product
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

import srngen
from srngen.language import loading
from srngen.learn import DFA, save_weights

FOLDER = Path(__file__).resolve().parent
STEPS, BATCH = 5, 3


def wave(*shape):
    return np.sin(1.0 + np.arange(np.prod(shape))).reshape(shape)


def inputs_of(spec, shapes):
    inputs = {name: wave(STEPS, BATCH, *shapes[name]) for name in spec.inputs}
    return inputs | {name: wave(BATCH, *shapes[name]) for name in spec.statics}


def flat(**groups):
    return {f"{group}.{name}": x for group, arrays in groups.items() for name, x in arrays.items()}


def network_results(net, params):
    outputs, state, pullback = net.vjp(params, inputs_of(net.spec, net.shapes))
    gradients = pullback({name: wave(*value.shape) for name, value in outputs.items()})
    return flat(params=params, outputs=outputs, state=state, gradients=gradients.params)


def module_results(module):
    import torch
    from torch.utils._pytree import tree_leaves

    # Only every_part.py has a parameter M, and only it has a Static.
    statics = {"plan": torch.tensor(wave(BATCH, 3))} if hasattr(module, "M") else {}
    leaves = tree_leaves(module(torch.tensor(wave(STEPS, BATCH, 2)), **statics))
    sum((leaf * torch.tensor(wave(*leaf.shape))).sum() for leaf in leaves).backward()
    gradients = {name: param.grad for name, param in module.named_parameters() if param.requires_grad}
    results = flat(state_dict=module.state_dict(), returned=dict(enumerate(leaves)), gradients=gradients)
    return {name: value.detach().numpy() for name, value in results.items()}


def modules():
    """New modules by name."""
    import torch

    from srngen.torch import GRU, LSTM, RNN, Layer

    stacked = {"num_layers": 2, "bidirectional": True, "batch_first": True, "dtype": torch.float64}
    with chdir(FOLDER):
        layer = Layer("every_part.py", {"H": 3}, dtype=torch.float64)
    return {
        "layer": layer,
        "stacked_layer": Layer("jordan", {"X": 2, "H": 3, "Y": 2}, dropout=0.5, **stacked).eval(),
        "lstm": LSTM(2, 3, **stacked),
        "projected_lstm": LSTM(2, 3, bias=False, proj_size=2, dtype=torch.float64),
        "gru": GRU(2, 3, dtype=torch.float64),
        "rnn": RNN(2, 3, nonlinearity="relu", dtype=torch.float64),
    }


def accepted(automaton):
    words = (word for length in range(5) for word in product(automaton.alphabet, repeat=length))
    return ["".join(word) for word in words if automaton.accepts(word)]


def keep(name, results, stored):
    arrays = {key: np.array(value, order="C") for key, value in results.items()}
    save_file(arrays, FOLDER / f"{name}.results.safetensors")
    (FOLDER / f"{name}.pickle").write_bytes(stored)


def main():
    import torch

    from srngen.torch import replacements

    # A spec remembers the path of its file. These are kept relative, so that no pickle names a machine's.
    loading.__file__ = "srngen/language/loading.py"
    builder = replacements._spec.__wrapped__
    builder.__code__ = builder.__code__.replace(co_filename="srngen/torch/replacements.py")
    with chdir(FOLDER):
        spec = srngen.load("every_part.py")
    for name, recurrence in {"recurrence": spec, "lambda_init": srngen.load("giles")}.items():
        net = srngen.compile(recurrence, {"H": 3}, "numpy", "float64")
        keep(name, network_results(net, net.init(0)), pickle.dumps(recurrence))

    net = srngen.compile("gru", {"X": 2, "H": 3}, "numpy", "float64", memory_limit=2**24, threads=1)
    keep("network", network_results(net, net.init(0)), pickle.dumps(net))
    save_weights(FOLDER / "weights.safetensors", net, net.init(0))

    torch.manual_seed(0)
    for name, module in modules().items():
        stored = pickle.dumps(module)
        keep(name, module_results(module), stored)

    automaton = DFA(("a", "é"), 1, (0, 2), ((1, 0), (2, 1), (0, 0)))
    automaton.save_json(FOLDER / "automaton.json")
    (FOLDER / "automaton.accepted.json").write_text(json.dumps(accepted(automaton)) + "\n")


if __name__ == "__main__":
    main()

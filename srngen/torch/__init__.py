"""Any spec as a PyTorch module, and replacements for torch.nn's recurrent layers."""

from importlib.util import find_spec

if find_spec("torch") is None:
    raise ModuleNotFoundError("srngen.torch needs PyTorch 2.10 or newer: pip install torch", name="torch")

from srngen.torch.layer import Layer
from srngen.torch.replacements import GRU, LSTM, RNN

__all__ = ["GRU", "LSTM", "RNN", "Layer"]

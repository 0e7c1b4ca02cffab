"""Each bundled network again, as a plain PyTorch loop that shares no code with srngen."""

from tests.support.oracles import classic, gated, higher_order, linear, relatives, structured
from tests.support.oracles.loop import Oracle, oracle, unroll, zeros

ORACLES = {
    name: value
    for module in (classic, gated, higher_order, linear, relatives, structured)
    for name, value in vars(module).items()
    if isinstance(value, Oracle)
}

__all__ = ["ORACLES", "oracle", "unroll", "zeros"]

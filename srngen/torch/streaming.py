"""A small call in inference that has the shapes of the one before, as each step of a stream has.

All that the runtime would check or decide is the same again, so the kernel just gets the tensors' addresses.
"""

import torch
from torch import Tensor

from srngen.backends.base import Backend
from srngen.compiled import Compiled
from srngen.runtime.call import Call
from srngen.runtime.memory import TINY
from srngen.torch.devices import PLAIN


class Repeat:
    def __init__(self, net: Compiled, backend: Backend, call: Call, dtype: torch.dtype) -> None:
        interface, runner = net.interface, net.runner(backend, call, training=False)
        allowed = runner.budget.allow(call, False)
        self.is_small = allowed.whole and allowed.peak + allowed.extra <= TINY
        self.run, self.dtype, self.threads = runner.kernels["infer"].run, dtype, torch.get_num_threads()
        self.sizes, self.params = (
            (call.steps, call.batch),
            {name: call.params[name] for name in interface.constants},
        )
        self.names, self.states = (*interface.params, *interface.inputs), tuple(interface.depths)
        self.shapes = [*interface.params.values(), *(call.inputs[name].shape for name in interface.inputs)]
        self.shapes += interface.state_shapes(call.batch).values()

    def __call__(self, tensors: list[Tensor]) -> list[Tensor] | None:
        """The outputs and the final state, or None if this call is not like that one."""
        if len(tensors) != len(self.shapes) or torch.get_num_threads() != self.threads:
            return None
        dtype, recording, addresses = self.dtype, torch.is_grad_enabled(), []
        for x, shape in zip(tensors, self.shapes):  # noqa: B905 (a keyword makes zip slow)
            if not (
                type(x) in PLAIN
                and not (recording and x.requires_grad)
                and x.dtype is dtype
                and x.is_cpu
                and x.is_contiguous()
                and x.shape == shape
                and not x.is_neg()
                and (address := x.data_ptr())
            ):
                return None
            addresses.append(address)
        remaining = iter(addresses)
        declared = dict(zip(self.names, remaining))  # noqa: B905
        declared.update(self.params)
        outputs, state = self.run(declared, declared, dict(zip(self.states, remaining)), *self.sizes)  # noqa: B905
        return [*map(torch.from_numpy, outputs.values()), *map(torch.from_numpy, state.values())]

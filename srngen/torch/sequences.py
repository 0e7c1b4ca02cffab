"""Batches of sequences whose lengths differ: padding packed ones, and running them backwards."""

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from srngen.errors import InputError


class Packing:
    """Where each row of a PackedSequence lies in a padded `(T, B, ...)` tensor, in the batch's own order."""

    def __init__(self, packed: PackedSequence) -> None:
        self.packed = packed
        live = torch.arange(int(packed.batch_sizes[0]), device="cpu") < packed.batch_sizes[:, None]
        self.shape = live.shape
        steps, rows = live.nonzero(as_tuple=True)
        if packed.sorted_indices is not None:
            rows = packed.sorted_indices.cpu()[rows]
        self.lengths = torch.bincount(rows)
        self.places = (steps * live.shape[1] + rows).to(packed.data.device, non_blocking=True)

    def pad(self, data: Tensor) -> Tensor:
        padded = data.new_zeros(self.shape.numel(), *data.shape[1:])
        return padded.index_copy_(0, self.places, data).unflatten(0, self.shape)

    def pad_like(self, packed: object) -> Tensor:
        """Pad sequences that have to be as long as these."""
        if isinstance(packed, PackedSequence):
            own = self if packed is self.packed else Packing(packed)
            if own.lengths.equal(self.lengths):
                return own.pad(packed.data)
        raise InputError("Where one Input is a PackedSequence, all must be, and with the same lengths.")

    def pack(self, padded: Tensor) -> PackedSequence:
        return PackedSequence(padded.flatten(0, 1).index_select(0, self.places), *self.packed[1:])


class Reversal:
    """Turns each sequence of a `(T, B, ...)` tensor round within its own length. It is its own inverse."""

    def __init__(self, lengths: Tensor | None) -> None:
        self.lengths = lengths

    def __call__(self, sequences: Tensor) -> Tensor:
        if self.lengths is None:
            return sequences.flip(0)
        (count, batch), device = sequences.shape[:2], sequences.device
        steps, lengths = (
            torch.arange(count, device=device)[:, None],
            self.lengths.to(device, non_blocking=True),
        )
        sources = torch.where(steps < lengths, lengths - 1 - steps, steps)
        places = sources * batch + torch.arange(batch, device=device)
        return sequences.flatten(0, 1).index_select(0, places.flatten()).view(sequences.shape)

    def resets(self, resets: Tensor) -> Tensor:
        """A reset parts a step from the one before, so backwards it comes before that earlier step."""
        turned = self(resets)
        return torch.cat([torch.zeros_like(turned[:1]), turned[:-1]])

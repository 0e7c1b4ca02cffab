"""Batches of sequences whose lengths differ: padding packed ones, and running them backwards."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from srngen.errors import InputError

# A bucket may have as much padding as it has steps, and this much more, which costs less than another call.
_FREE_PADDING = 256


class Bucket(NamedTuple):
    """Sequences of similar length, which are padded together and run in one call."""

    # Their positions in the batch, in order.
    members: Tensor
    lengths: Tensor
    steps: int


class Packing:
    """A PackedSequence as padded `(T, B, ...)` buckets, which take at most about twice its memory."""

    def __init__(self, packed: PackedSequence) -> None:
        self.packed, sizes = packed, packed.batch_sizes
        self.steps, self.batch = len(sizes), int(sizes[0])
        # The row at which each step begins. Within a step the longest sequence comes first, and has rank 0.
        self.starts = sizes.cumsum(0) - sizes
        descending = torch.bincount(sizes).flip(0).cumsum(0).flip(0)[1:]
        self.ranks = _range(self.batch) if packed.unsorted_indices is None else packed.unsorted_indices.cpu()
        self.lengths, order = descending[self.ranks], self.ranks.argsort()

        self.buckets: list[Bucket] = []
        # For each bucket, the places of its columns among all the padded rows, and how far apart steps are.
        firsts, strides, done, rows = [], [], 0, 0
        while done < self.batch:
            rest = descending[done:]
            count = int((rest[0] * (_range(len(rest)) + 1) <= 2 * rest.cumsum(0) + _FREE_PADDING).sum())
            members = order[done : done + count].sort().values
            self.buckets.append(Bucket(members, self.lengths[members], int(rest[0])))
            firsts.append(rows + _range(count))
            strides.append(torch.full_like(members, count))
            done, rows = done + count, rows + count * int(rest[0])
        self.columns = torch.cat([bucket.members for bucket in self.buckets]).argsort()
        steps = _range(self.steps).repeat_interleave(sizes)
        columns = self.columns[order[_range(len(steps)) - self.starts[steps]]]
        self.places = torch.cat(firsts)[columns] + steps * torch.cat(strides)[columns]

    def rows_of(self, packed: object) -> Tensor:
        """The data of sequences that have to be as long as these, in the same order."""
        if packed is self.packed:
            return self.packed.data
        if isinstance(packed, PackedSequence) and (own := Packing(packed)).lengths.equal(self.lengths):
            # Sequences of equal length may have been sorted otherwise, but the buckets are the same.
            return _select(packed.data, 0, own.places.argsort()[self.places.argsort().argsort()])
        raise InputError("Where one Input is a PackedSequence, all must be, and with the same lengths.")

    def pad(self, rows: Tensor, bucket: Bucket) -> Tensor:
        """Each sequence's last row serves as its padding, which no kernel reads."""
        steps = _range(bucket.steps)[:, None].minimum(bucket.lengths - 1)
        places = self.starts[steps] + self.ranks[bucket.members]
        return _select(rows, 0, places.flatten()).unflatten(0, places.shape)

    def unpad(self, padded: Sequence[Tensor]) -> Tensor:
        """The rows, from a tensor for each bucket."""
        flat = [each.flatten(0, 1) for each in padded]
        return _select(torch.cat(flat) if len(flat) > 1 else flat[0], 0, self.places)

    def share(self, name: str, whole: Any, axis: int, bucket: Bucket) -> Any:
        """A bucket's part of a tensor that has the batch along an axis."""
        # Anything but a tensor is refused further on, by name.
        if len(self.buckets) == 1 or not isinstance(whole, Tensor):
            return whole
        if whole.ndim <= axis or whole.shape[axis] != self.batch:
            raise InputError(
                f"{name} has shape {tuple(whole.shape)}; axis {axis} needs the batch's size, {self.batch}."
            )
        return _select(whole, axis, bucket.members)

    def join(self, shares: Sequence[Tensor], axis: int) -> Tensor:
        return _select(torch.cat(list(shares), axis), axis, self.columns) if len(shares) > 1 else shares[0]


def _range(count: int) -> Tensor:
    return torch.arange(count, device="cpu")


def _select(tensor: Tensor, axis: int, index: Tensor) -> Tensor:
    return tensor.index_select(axis, index.to(tensor.device, non_blocking=True))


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

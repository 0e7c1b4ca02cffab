"""The cells written by hand, once for both PyTorch and JAX.

Each takes the spec's weights and further inputs by name, and its first input. It returns the first output, or
that and a dict of the others. Only the recurrence is inside the scan: input projections and weight layouts
come before it, and read-outs after it.
"""

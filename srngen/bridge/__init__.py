"""What the bridges to PyTorch and JAX share: each derivative and each vmap of a call, as another call."""

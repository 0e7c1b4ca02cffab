"""Around the kernels: checking a call, its masks, and running it in pieces that fit in memory."""

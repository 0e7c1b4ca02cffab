"""Around the kernels: checking a call, its masks, and running it in spans that fit in memory."""

"""Around the kernels: checking a call, its masks, and running it in segments that fit in memory."""

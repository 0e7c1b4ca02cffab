// The barrier between the blocks of a cooperative kernel.

#ifdef __CUDACC__
__device__ inline void arrive(unsigned* counter) {
    asm volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(__cvta_generic_to_global(counter)) : "memory");
}

__device__ inline unsigned count_arrivals(const unsigned* counter) {
    unsigned count;
    asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(count) : "l"(__cvta_generic_to_global(counter)) : "memory");
    return count;
}
#endif

// A barrier for just the SHARDS blocks that share a group of sequences. After it, each sees what the others wrote
// to global memory. A cooperative launch makes sure that all of them are running.
template <int SHARDS> struct GridBarrier {
    unsigned* counter;
    unsigned expected = 0;

    __device__ GridBarrier(unsigned* counters) : counter(counters + blockIdx.x / SHARDS * 32) {}

    __device__ __forceinline__ void wait() {
        expected += SHARDS;
        __syncthreads();
        if (threadIdx.x == 0) {
            arrive(counter);
            while (int(count_arrivals(counter) - expected) < 0) {}
        }
        __syncthreads();
    }
};

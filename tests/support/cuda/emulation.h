// What a kernel needs from CUDA, so that a host compiler builds the same .cu file unchanged.
// The threads are the fibers of threads.cpp.
#pragma once
#include <math.h>

struct Index {
    unsigned x, y;
};

namespace emulation {
struct Place {
    Index thread, block, threads, blocks;
};
const Place& place();
char (*block_memory())[];
void sync_block();
void sync_warp();
double shuffle(double value, int lane_mask);
void start_copy(void* to, const void* from, int bytes);
void await_copies();
}  // namespace emulation

#define __global__
#define __host__
#define __device__
#define __shared__
#define __forceinline__ inline
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __launch_bounds__(...)

#define threadIdx emulation::place().thread
#define blockIdx emulation::place().block
#define blockDim emulation::place().threads
#define gridDim emulation::place().blocks

// Turns the kernel's `extern __shared__ char shared_memory[]` into a declaration of this function.
inline char (*block_memory())[] { return emulation::block_memory(); }
#define shared_memory (*block_memory())

inline void __syncthreads() { emulation::sync_block(); }
inline void __syncwarp() { emulation::sync_warp(); }

template <class Real> Real __shfl_xor_sync(unsigned lanes, Real value, int lane_mask) {
    if (lanes != 0xffffffffu) __builtin_trap();
    return emulation::shuffle(value, lane_mask);
}

inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }

inline int __clzll(long long bits) { return __builtin_clzll(bits); }

// As on a GPU, atomics order no other memory.
template <class Word> Word atomicAdd(Word* to, Word value) { return __atomic_fetch_add(to, value, __ATOMIC_RELAXED); }
template <class Word> Word atomicOr(Word* to, Word value) { return __atomic_fetch_or(to, value, __ATOMIC_RELAXED); }
template <class Word> Word atomicExch(Word* to, Word value) { return __atomic_exchange_n(to, value, __ATOMIC_RELAXED); }
inline int atomicMax(int* to, int value) {
    // No other fiber runs between these two.
    const int old = __atomic_load_n(to, __ATOMIC_RELAXED);
    return atomicExch(to, old > value ? old : value);
}

// The kernels write these in PTX.
template <int COUNT, class Real> void start_copy(bool condition, Real* to, const Real* from) {
    if (condition) emulation::start_copy(to, from, COUNT * sizeof(Real));
}
inline void await_copies() { emulation::await_copies(); }
inline unsigned thread_anew() { return threadIdx.x; }
inline unsigned block_anew() { return blockIdx.x; }
inline unsigned blocks_anew() { return gridDim.x; }
template <class Real> Real* settled(Real* pointer) { return pointer; }
template <class Real> void store_shared(bool condition, Real* to, double value) {
    if (condition) *to = value;
}
#define store_global store_shared
void arrive(unsigned* counter);
unsigned count_arrivals(const unsigned* counter);
inline float quick_exp2(float x) { return exp2f(x); }
inline float quick_reciprocal(float x) { return 1 / x; }

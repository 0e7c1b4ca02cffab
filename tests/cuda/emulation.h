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
void commit_copies();
void await_copies(int groups_left);
}  // namespace emulation

#define __global__
#define __device__
#define __shared__
#define __forceinline__ inline
#define __align__(bytes)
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

template <class Real> Real __ldcg(const Real* from) { return *from; }

// The kernels write these in PTX.
template <class Real> void start_copy(Real* to, const Real* from) { emulation::start_copy(to, from, sizeof(Real)); }
inline void commit_copies() { emulation::commit_copies(); }
template <int GROUPS_LEFT> void await_copies() { emulation::await_copies(GROUPS_LEFT); }
void arrive(unsigned* counter);
unsigned arrivals(const unsigned* counter);
inline float quick_exp2(float x) { return exp2f(x); }
inline float quick_reciprocal(float x) { return 1 / x; }

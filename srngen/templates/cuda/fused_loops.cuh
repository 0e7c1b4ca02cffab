// Loops and sums over rows, for grid-stride kernels, and what the other headers share. It needs `real` and
// the scalar functions, which each network has a header for.

extern __shared__ __align__(16) char shared_memory[];

#define UNROLLED _Pragma("unroll")
#define PARTLY_UNROLLED _Pragma("unroll 4")
#define ROLLED _Pragma("unroll 1")

template <class Count> __host__ __device__ constexpr Count ceil_div(Count count, Count size) { return (count + size - 1) / size; }
template <class Count> __host__ __device__ constexpr Count min_of(Count x, Count y) { return x < y ? x : y; }

// A thread's number in its block. The lanes of a warp are numbered 0, 16, 1, 17, ..., so that neighbours belong to
// different teams and read the same operands. A 16-byte load from shared memory is then twice as fast.
__device__ inline unsigned renumbered(unsigned thread) { return thread / 32 * 32 + thread % 2 * 16 + thread % 32 / 2; }
__device__ inline unsigned thread_number() { return renumbered(threadIdx.x); }

// The value of the lane whose number differs from this one's by one bit.
__device__ inline real exchange(real value, int bit) { return __shfl_xor_sync(0xffffffffu, value, bit == 16 ? 1 : 2 * bit); }

// A row is one step of one sequence. A RowRange is some rows, and this block's place among those that share them.
struct RowRange {
    long long first, count, block, blocks;
};

__device__ inline RowRange all_rows(long long first, long long rows) { return {first, rows, blockIdx.x, gridDim.x}; }

// Rows that are this block's alone, so that stages need a mere barrier between them. There may be none.
__device__ inline RowRange own_rows(long long first, long long rows, long long each) {
    return {first + blockIdx.x * each, min_of(each, rows - min_of(rows, blockIdx.x * each)), 0, 1};
}

// Which rows add up to row r of a result: r * spacing + n * stride, for n below count and while below end.
struct Summands {
    long long spacing, stride, count, end;

    __device__ long long row(long long result, long long n) const { return result * spacing + n * stride; }
    __device__ long long number(long long result) const { return end ? min_of(count, end - result * spacing) : count; }
};

// A sum over all rows is taken in up to `max_splits` splits of them, and then over the splits: always in the same order.
__device__ inline long long split_size(long long rows, long long max_splits) { return {{ MIN_SPLIT }} * ceil_div(rows, {{ MIN_SPLIT }} * max_splits); }
__device__ inline long long split_count(long long rows, long long max_splits) { return ceil_div(rows, split_size(rows, max_splits)); }
__device__ inline Summands in_splits(long long rows, long long max_splits) { return {split_size(rows, max_splits), 1, split_size(rows, max_splits), rows}; }
__device__ inline Summands same_row() { return {1, 0, 1, 0}; }
__device__ inline Summands all_of(long long rows) { return {0, 1, rows, 0}; }
__device__ inline Summands all_steps(long long T, long long B) { return {1, B, T, 0}; }

// body(row, i) for each element of each row.
template <int SIZE, class Body> __device__ __forceinline__ void fused_loop(RowRange range, Body body) {
#pragma unroll 1
    for (long long item = range.block * blockDim.x + threadIdx.x; item < range.count * SIZE; item += range.blocks * blockDim.x)
        body(range.first + item / SIZE, item % SIZE);
}

struct Sum {
    static __device__ real none() { return -real(0); }  // Unlike a plain zero, it costs no addition.
    static __device__ real join(real x, real y) { return x + y; }
};

struct Max {
    static __device__ real none() { return -REAL_INFINITY; }
    static __device__ real join(real x, real y) { return op_max(x, y); }
};

// COUNT running sums or maxima, which some threads build together. Each takes its terms in CHAINS separate chains, by turns.
template <class Operation, int COUNT, int CHAINS = 1> struct Totals {
    real values[COUNT][CHAINS];

    __device__ Totals() {
        UNROLLED for (int n = 0; n < COUNT * CHAINS; ++n) values[n / CHAINS][n % CHAINS] = Operation::none();
    }

    __device__ real operator[](int n) const { return values[n][0]; }

    __device__ __forceinline__ void take(int n, real term, bool counted = true) {
        const real joined = Operation::join(values[n][0], counted ? term : Operation::none());
        UNROLLED for (int chain = 1; chain < CHAINS; ++chain) values[n][chain - 1] = values[n][chain];
        values[n][CHAINS - 1] = joined;
    }

    // Gives each of the lanes whose numbers differ only in these BITS the totals of them all.
    template <int BITS> __device__ __forceinline__ void join_lanes() {
        UNROLLED for (int n = 0; n < COUNT; ++n) {
            UNROLLED for (int gap = 1; gap < CHAINS; gap *= 2)
            UNROLLED for (int chain = 0; chain + gap < CHAINS; chain += 2 * gap)
                values[n][chain] = Operation::join(values[n][chain], values[n][chain + gap]);
        }
        UNROLLED for (int bit = 16; bit > 0; bit /= 2)
        UNROLLED for (int n = 0; n < COUNT; ++n)
            if (BITS & bit) values[n][0] = Operation::join(values[n][0], exchange(values[n][0], bit));
    }

    // Leaves the totals of a block's warps with its first thread. They pass through the start of shared memory, which
    // may be used again only after a barrier.
    template <int WARPS> __device__ __forceinline__ void join_warps() {
        real* const own = (real*)shared_memory + threadIdx.x / 32 * COUNT;
        if (threadIdx.x % 32 == 0)
            UNROLLED for (int n = 0; n < COUNT; ++n) own[n] = values[n][0];
        __syncthreads();
        if (threadIdx.x == 0)
            UNROLLED for (int n = COUNT; n < WARPS * COUNT; ++n) take(n % COUNT, own[n]);
    }
};

// A team of LANES threads calls add(row, i, j, totals) for all that goes into element i, then store(row, i, totals).
template <class Totals, int SIZE, int DEPTH, int LANES, int UNROLL, class Add, class Store>
__device__ __forceinline__ void reduce(RowRange range, Summands summands, Add add, Store store) {
    const unsigned thread = thread_number();
    const long long teams = blockDim.x / LANES, items = range.count * SIZE;
#pragma unroll 1
    for (long long base = range.block * teams; base < items; base += range.blocks * teams) {
        if (LANES <= 32 && base + thread / 32 * 32 / LANES >= items) break;
        const long long item = base + thread / LANES, row = range.first + item / SIZE;
        const long long terms = item < items ? summands.number(row) * DEPTH : 0;
        Totals totals;
#pragma unroll(UNROLL)
        for (long long term = thread % LANES; term < terms; term += LANES)
            add(summands.row(row, term / DEPTH), item % SIZE, term % DEPTH, totals);
        totals.template join_lanes<LANES - 1>();
        if constexpr (LANES > 32) totals.template join_warps<LANES / 32>();
        if (item < items && thread % LANES == 0) store(row, item % SIZE, totals);
        if (LANES > 32) __syncthreads();
    }
}

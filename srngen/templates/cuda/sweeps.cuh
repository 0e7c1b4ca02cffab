extern __shared__ __align__(16) char shared_memory[];

template <class Count> __host__ __device__ constexpr Count ceil_div(Count count, Count size) { return (count + size - 1) / size; }
template <class Count> __host__ __device__ constexpr Count least(Count x, Count y) { return x < y ? x : y; }

// A row is one step of one sequence. A Span is some rows, and this block's place among those that share them.
struct Span {
    long long first, rows;
    unsigned block, blocks;
};

__device__ inline Span all_rows(long long first, long long rows) { return {first, rows, blockIdx.x, gridDim.x}; }

// Rows that are this block's alone, so that stages need a mere barrier between them. There may be none.
__device__ inline Span own_rows(long long first, long long rows, long long each) {
    return {first + blockIdx.x * each, least(each, rows - least(rows, blockIdx.x * each)), 0, 1};
}

// Which rows add up to row r of a result: r * spacing + n * stride, for n below count and while below end.
struct Summands {
    long long spacing, stride, count, end;

    __device__ long long row(long long result, long long n) const { return result * spacing + n * stride; }
    __device__ long long number(long long result) const { return end ? least(count, end - result * spacing) : count; }
};

// A sum over all rows is taken in at most `most` chunks, and then over the chunks: always in the same order.
__device__ inline long long chunk_size(long long rows, long long most) { return 64 * ceil_div(rows, 64 * most); }
__device__ inline long long chunk_count(long long rows, long long most) { return ceil_div(rows, chunk_size(rows, most)); }
__device__ inline Summands in_chunks(long long rows, long long most) { return {chunk_size(rows, most), 1, chunk_size(rows, most), rows}; }
__device__ inline Summands same_row() { return {1, 0, 1, 0}; }
__device__ inline Summands all_of(long long rows) { return {0, 1, rows, 0}; }
__device__ inline Summands all_steps(long long T, long long B) { return {1, B, T, 0}; }

// body(row, i) for each element of each row.
template <int SIZE, class Body> __device__ __forceinline__ void sweep(Span span, Body body) {
#pragma unroll 1
    for (long long item = span.block * blockDim.x + threadIdx.x; item < span.rows * SIZE; item += span.blocks * blockDim.x)
        body(span.first + item / SIZE, item % SIZE);
}

struct Sum {
    static __device__ real none() { return 0; }
    static __device__ real join(real x, real y) { return x + y; }
};

struct Max {
    static __device__ real none() { return -REAL_INFINITY; }
    static __device__ real join(real x, real y) { return op_max(x, y); }
};

// Running sums or maxima, which a team of neighbouring threads builds together.
template <class Operation, int COUNT> struct Totals {
    real values[COUNT];

    __device__ Totals() {
#pragma unroll
        for (int n = 0; n < COUNT; ++n) values[n] = Operation::none();
    }

    __device__ real operator[](int n) const { return values[n]; }
    __device__ void take(int n, real term) { values[n] = Operation::join(values[n], term); }

    // Leaves the team's totals with its first thread. A team of several warps meets at the start of shared
    // memory, which may be used again only after a barrier.
    template <int LANES> __device__ __forceinline__ void gather() {
#pragma unroll
        for (int distance = least(LANES, 32) / 2; distance > 0; distance /= 2)
#pragma unroll
            for (int n = 0; n < COUNT; ++n) take(n, __shfl_xor_sync(0xffffffffu, values[n], distance));
        if constexpr (LANES > 32) {
            real* const own = (real*)shared_memory + threadIdx.x / 32 * COUNT;
            if (threadIdx.x % 32 == 0)
#pragma unroll
                for (int n = 0; n < COUNT; ++n) own[n] = values[n];
            __syncthreads();
            if (threadIdx.x % LANES == 0)
#pragma unroll
                for (int n = COUNT; n < LANES / 32 * COUNT; ++n) take(n % COUNT, own[n]);
        }
    }
};

// A team of LANES threads calls add(row, i, j, totals) for all that goes into element i, then store(row, i, totals).
template <class Totals, int SIZE, int DEPTH, int LANES, int UNROLL, class Add, class Store>
__device__ __forceinline__ void reduce(Span span, Summands summands, Add add, Store store) {
    const long long teams = blockDim.x / LANES, items = span.rows * SIZE;
#pragma unroll 1
    for (long long base = span.block * teams; base < items; base += span.blocks * teams) {
        if (LANES <= 32 && base + threadIdx.x / 32 * 32 / LANES >= items) break;
        const long long item = base + threadIdx.x / LANES, row = span.first + item / SIZE;
        const long long terms = item < items ? summands.number(row) * DEPTH : 0;
        Totals totals;
#pragma unroll(UNROLL)
        for (long long term = threadIdx.x % LANES; term < terms; term += LANES)
            add(summands.row(row, term / DEPTH), item % SIZE, term % DEPTH, totals);
        totals.template gather<LANES>();
        if (item < items && threadIdx.x % LANES == 0) store(row, item % SIZE, totals);
        if (LANES > 32) __syncthreads();
    }
}

// Matrix products outside the loop, for matrices too small to be worth a library call.
constexpr int TILE = {{ TILE }}, SLAB = {{ SLAB }}, PITCH = {{ PITCH }};
static_assert(TILE == 4 * SLAB && TILE * TILE == 4 * 4 * {{ THREADS }}, "each thread has 4 x 4 sums, and reads 4 elements of a slab");

// A thread's four elements of a SLAB x TILE slab. Neighbouring threads read neighbours in memory.
template <bool ALONG_DEPTH> struct Slab {
    real values[4];

    static __device__ int depth(int n) { return ALONG_DEPTH ? threadIdx.x % SLAB : threadIdx.x / TILE + 4 * n; }
    static __device__ int across(int n) { return ALONG_DEPTH ? threadIdx.x / SLAB + TILE / 4 * n : threadIdx.x % TILE; }

    template <class Read> __device__ __forceinline__ void read(long long start, long long end, int width, Read element) {
#pragma unroll
        for (int n = 0; n < 4; ++n)
            values[n] = start + depth(n) < end && across(n) < width ? element(across(n), start + depth(n)) : 0;
    }

    __device__ void share(real* slab) const {
#pragma unroll
        for (int n = 0; n < 4; ++n) slab[depth(n) * PITCH + across(n)] = values[n];
    }
};

// store(m, n, sum over k of left(m, k) * right(n, k)) for one tile, by {{ THREADS }} threads with 4 x 4 sums each.
template <bool LEFT_ALONG_DEPTH, bool RIGHT_ALONG_DEPTH, class Left, class Right, class Store>
__device__ __forceinline__ void multiply_tile(int height, int width, long long depth, Left left, Right right, Store store) {
    real* const lefts = (real*)shared_memory;
    real* const rights = lefts + SLAB * PITCH;
    const int top = threadIdx.x / (TILE / 4) * 4, side = threadIdx.x % (TILE / 4) * 4;
    Slab<LEFT_ALONG_DEPTH> next_left;
    Slab<RIGHT_ALONG_DEPTH> next_right;
    real sums[4][4] = {};
    // Each turn reads the next slab while it multiplies the last.
#pragma unroll 1
    for (long long start = 0;; start += SLAB) {
        next_left.read(start, depth, height, left);
        next_right.read(start, depth, width, right);
        if (start > 0 && top < height && side < width)
#pragma unroll 4
            for (int k = 0; k < SLAB; ++k)
#pragma unroll
                for (int m = 0; m < 4; ++m)
#pragma unroll
                    for (int n = 0; n < 4; ++n) sums[m][n] += lefts[k * PITCH + top + m] * rights[k * PITCH + side + n];
        __syncthreads();
        if (start >= depth) break;
        next_left.share(lefts);
        next_right.share(rights);
        __syncthreads();
    }
#pragma unroll
    for (int m = 0; m < 4; ++m)
#pragma unroll
        for (int n = 0; n < 4; ++n)
            if (top + m < height && side + n < width) store(top + m, side + n, sums[m][n]);
}

// body(layer, top, side, height, width) for this block's share of the tiles of some matrices.
template <int WIDTH, class Body> __device__ __forceinline__ void each_tile(RowRange range, long long layers, long long height, Body body) {
    constexpr int ACROSS = ceil_div(WIDTH, TILE);
    const long long down = ceil_div<long long>(height, TILE);
#pragma unroll 1
    for (long long tile = range.block; tile < layers * down * ACROSS; tile += range.blocks) {
        const long long top = tile / ACROSS % down * TILE;
        const int side = tile % ACROSS * TILE;
        body(tile / ACROSS / down, top, side, int(min_of<long long>(TILE, height - top)), min_of(TILE, WIDTH - side));
    }
}

// store(row, g, m, n, sum over k of left(row, g, m, k) * right(row, g, n, k)), where right is the same in all rows.
template <int G, int M, int N, int K, bool LEFT_ALONG_DEPTH, bool RIGHT_ALONG_DEPTH, class Left, class Right, class Store>
__device__ __forceinline__ void multiply_stacked(RowRange range, Left left, Right right, Store store) {
    each_tile<N>(range, G, range.count * M, [&](int g, long long top, int side, int height, int width) {
        multiply_tile<LEFT_ALONG_DEPTH, RIGHT_ALONG_DEPTH>(
            height, width, K,
            [&](int m, int k) { return left(range.first + (top + m) / M, g, (top + m) % M, k); },
            [&](int n, int k) { return right(0, g, side + n, k); },
            [&](int m, int n, real sum) { store(range.first + (top + m) / M, g, (top + m) % M, side + n, sum); });
    });
}

// The same product where both vary, summed over the rows that make up each row of the result.
template <int G, int M, int N, int K, bool LEFT_ALONG_DEPTH, bool RIGHT_ALONG_DEPTH, class Left, class Right, class Store>
__device__ __forceinline__ void multiply_summed(RowRange range, Summands summands, Left left, Right right, Store store) {
    each_tile<N>(range, range.count * G, M, [&](long long layer, int top, int side, int height, int width) {
        const long long row = range.first + layer / G;
        const int g = layer % G;
        multiply_tile<LEFT_ALONG_DEPTH, RIGHT_ALONG_DEPTH>(
            height, width, summands.number(row) * K,
            [&](int m, long long k) { return left(summands.row(row, k / K), g, top + m, k % K); },
            [&](int n, long long k) { return right(summands.row(row, k / K), g, side + n, k % K); },
            [&](int m, int n, real sum) { store(row, g, top + m, side + n, sum); });
    });
}

// Adds up sums across a team. At each exchange a lane gives away half of its sums and keeps the other half, so it
// ends with `count` finished ones, from number `first` on.
template <int COUNT, int LANES, int ROOM> __device__ __forceinline__ void fold(real (&sums)[ROOM], int& first, int& count) {
    if constexpr (LANES > 1) {
        constexpr int HALF = (COUNT + 1) / 2;
        const bool upper = threadIdx.x & LANES / 2;
        if constexpr (COUNT == 1) {
            sums[0] += __shfl_xor_sync(0xffffffffu, sums[0], LANES / 2);
        } else {
#pragma unroll
            for (int n = 0; n < HALF; ++n) {
                const real low = sums[n], high = HALF + n < COUNT ? sums[HALF + n] : 0;
                sums[n] = (upper ? high : low) + __shfl_xor_sync(0xffffffffu, upper ? low : high, LANES / 2);
            }
        }
        first += upper ? HALF : 0;
        count = upper ? count - HALF : least(count, HALF);
        fold<HALF, LANES / 2>(sums, first, count);
    }
}

// G matrices of N x K, which stay on the chip while the kernel runs. A team of LANES threads has HEIGHT rows,
// in runs of RUN neighbours. A thread's first HELD runs are in registers, and the rest in shared memory.
template <class Group, int G, int N, int K, int HEIGHT, int LANES, int RUN, int HELD> struct Weights {
    static constexpr int THREADS = Group::THREADS, BANDS = ceil_div(N, HEIGHT), TURNS = ceil_div(K, LANES * RUN);
    real held[HELD ? HELD : 1][RUN];
    real* overflow;

    static __device__ unsigned thread() { return threadIdx.x % THREADS; }
    static __device__ bool busy(unsigned thread) { return thread / LANES < G * BANDS; }
    static __device__ unsigned matrix() { return thread() / LANES / BANDS % G; }
    static __device__ unsigned top() { return thread() / LANES % BANDS * HEIGHT; }
    static __device__ unsigned column(unsigned turn, int n) { return (turn * LANES + thread() % LANES) * RUN + n; }
    __device__ real& spilled(unsigned run, int n) const { return overflow[((run - HELD) * THREADS + thread()) * RUN + n]; }

    template <class Weight> __device__ __forceinline__ Weights(real*& room, Weight weight) : overflow(room) {
        room += (TURNS * HEIGHT - HELD) * THREADS * RUN;
        const auto padded = [&](unsigned run, int n) -> real {
            const unsigned row = top() + run % HEIGHT, k = column(run / HEIGHT, n);
            return row < N && k < K ? weight(matrix(), row, k) : 0;
        };
#pragma unroll 4
        for (unsigned run = HELD; run < TURNS * HEIGHT; ++run)
#pragma unroll
            for (int n = 0; n < RUN; ++n) spilled(run, n) = padded(run, n);
#pragma unroll
        for (int run = 0; run < HELD; ++run)
#pragma unroll
            for (int n = 0; n < RUN; ++n) held[run][n] = padded(run, n);
    }

    // store(s, (g * M + m) * N + n, sum over k of weight(g, n, k) * input(s, g, m, k)), for up to WIDEST vectors at once.
    template <int M, int WIDEST, class Input, class Store> __device__ __forceinline__ void multiply(Group group, Input input, Store store) const {
        constexpr int VECTORS = Group::MOST * M, WIDTH = least(WIDEST, VECTORS);
        if (!busy(thread() / 32 * 32)) return;
#pragma unroll 1
        for (unsigned start = 0; start < (WIDTH == VECTORS ? 1 : group.live() * M); start += WIDTH) {
            real sums[WIDTH * HEIGHT] = {};
#pragma unroll
            for (int turn = 0; turn < TURNS; ++turn)
#pragma unroll
                for (int w = 0; w < WIDTH; ++w) {
                    const unsigned vector = VECTORS % WIDTH ? least<unsigned>(start + w, VECTORS - 1) : start + w;
#pragma unroll
                    for (int n = 0; n < RUN; ++n) {
                        // The test is by runs where it can be, so that a run is one load.
                        const bool inside = turn < TURNS - 1 || column(turn, K % RUN ? n : 0) < K;
                        const real x = inside ? input(vector / M, matrix(), vector % M, column(turn, n)) : 0;
#pragma unroll
                        for (int row = 0, run = turn * HEIGHT; row < HEIGHT; ++row, ++run)
                            sums[w * HEIGHT + row] += (run < HELD ? held[run][n] : spilled(run, n)) * x;
                    }
                }
            int first = 0, count = busy(thread()) ? WIDTH * HEIGHT : 0;
            fold<WIDTH * HEIGHT, LANES>(sums, first, count);
#pragma unroll
            for (int n = 0; n < ceil_div(WIDTH * HEIGHT, LANES); ++n) {
                const unsigned sum = first + n, vector = start + (WIDTH == 1 ? 0 : sum / HEIGHT), row = top() + sum % HEIGHT;
                if (n < count && vector < group.live() * M && row < N) store(vector / M, (matrix() * M + vector % M) * N + row, sums[n]);
            }
        }
    }
};

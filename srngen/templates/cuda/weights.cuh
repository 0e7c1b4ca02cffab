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

// Neighbours that are loaded by one instruction.
template <int COUNT> struct alignas(COUNT * sizeof(real)) Run {
    real values[COUNT];
};

// G matrices of N x K, which stay on the chip while the kernel runs. A team of LANES threads has HEIGHT rows,
// in runs of RUN neighbours. HELD of a thread's runs are in registers. The others are in shared memory, and
// are spread evenly among them, so that reading the one kind overlaps multiplying by the other.
template <class Group, int G, int N, int K, int HEIGHT, int LANES, int RUN, int HELD> struct Weights {
    static constexpr int THREADS = Group::THREADS, BANDS = ceil_div(N, HEIGHT), TURNS = ceil_div(K, LANES * RUN), RUNS = TURNS * HEIGHT;
    Run<RUN> held[HELD ? HELD : 1];
    Run<RUN>* overflow;

    static __device__ unsigned thread() { return threadIdx.x % THREADS; }
    static __device__ bool busy(unsigned thread) { return thread / LANES < G * BANDS; }
    static __device__ unsigned matrix() { return thread() / LANES / BANDS % G; }
    static __device__ unsigned top() { return thread() / LANES % BANDS * HEIGHT; }
    static __device__ unsigned column(unsigned turn) { return (turn * LANES + thread() % LANES) * RUN; }
    static __device__ int held_before(int run) { return run * HELD / RUNS; }
    static __device__ bool is_held(int run) { return held_before(run + 1) > held_before(run); }
    __device__ Run<RUN>& overflowed(int run) const { return overflow[(run - held_before(run)) * THREADS + thread()]; }

    template <class Weight> __device__ __forceinline__ Weights(real*& room, Weight weight) : overflow((Run<RUN>*)room) {
        room += (RUNS - HELD) * THREADS * RUN;
        const auto load = [&](Run<RUN>& to, unsigned run) {
            const unsigned row = top() + run % HEIGHT, k = column(run / HEIGHT);
#pragma unroll
            for (int n = 0; n < RUN; ++n) to.values[n] = row < N && k + n < K ? weight(matrix(), row, k + n) : 0;
        };
        if constexpr (HELD < RUNS)
#pragma unroll 4
            for (int n = 0; n < RUNS - HELD; ++n) load(overflow[n * THREADS + thread()], n * RUNS / (RUNS - HELD));
#pragma unroll
        for (int run = 0; run < RUNS; ++run)
            if (is_held(run)) load(held[held_before(run)], run);
    }

    // This thread's run of a vector in some turn, with zeros past the vector's end.
    template <class Address> static __device__ __forceinline__ Run<RUN> read(int turn, Address address) {
        const unsigned k = column(turn);
        if (turn < TURNS - 1 || (K % RUN == 0 && k < K)) return *(const Run<RUN>*)address(k);
        Run<RUN> run = {};
#pragma unroll
        for (int n = 0; n < RUN; ++n)
            if (K % RUN != 0 && k + n < K) run.values[n] = *address(k + n);
        return run;
    }

    // store(s, (g * M + m) * N + n, sum over k of weight(g, n, k) * *input(s, g, m, k)), for up to WIDEST vectors at once.
    template <int M, int WIDEST, class Input, class Store> __device__ __forceinline__ void multiply(Group group, Input input, Store store) const {
        constexpr int VECTORS = Group::MOST * M, WIDTH = least(WIDEST, VECTORS);
        if (!busy(thread() / 32 * 32)) return;
#pragma unroll 1
        for (unsigned start = 0; start < (WIDTH == VECTORS ? 1 : group.live() * M); start += WIDTH) {
            real sums[WIDTH * HEIGHT] = {};
#pragma unroll
            for (int turn = 0; turn < TURNS; ++turn) {
                Run<RUN> weights[HEIGHT];
#pragma unroll
                for (int row = 0, run = turn * HEIGHT; row < HEIGHT; ++row, ++run)
                    if (is_held(run)) weights[row] = held[held_before(run)];
                    else weights[row] = overflowed(run);
#pragma unroll
                for (int w = 0; w < WIDTH; ++w) {
                    const unsigned vector = VECTORS % WIDTH ? least<unsigned>(start + w, VECTORS - 1) : start + w;
                    const Run<RUN> x = read(turn, [&](unsigned k) { return input(vector / M, matrix(), vector % M, k); });
#pragma unroll
                    for (int n = 0; n < RUN; ++n)
#pragma unroll
                        for (int row = 0; row < HEIGHT; ++row) sums[w * HEIGHT + row] += weights[row].values[n] * x.values[n];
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

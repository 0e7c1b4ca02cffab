// A loop kernel's matrix products, whose weights stay on the chip.

// Neighbours that are loaded by one instruction.
template <int COUNT> struct alignas(COUNT * sizeof(real)) Run {
    real values[COUNT];
};

// A matrix with K columns that stays on the chip while the kernel runs. A thread owns N rows for each index that
// Rows deals to it. A team of LANES threads pools its rows, and each lane takes runs of RUN neighbours from all of
// them. HELD of a thread's runs are in registers. The others are in shared memory, and are spread evenly among
// them, so that reading the one kind overlaps multiplying by the other.
template <class Group, class Rows, int N, int K, int LANES, int RUN, int HELD> struct Weights {
    // The team's lanes fall into OWNERS sets, each with OWN rows.
    static constexpr int THREADS = Group::THREADS, OWNERS = ceil_div(LANES, Rows::STRIDE), OWN = Rows::TRIPS * N;
    static constexpr int HEIGHT = OWNERS * OWN, TURNS = ceil_div(K, LANES * RUN), RUNS = TURNS * HEIGHT;
    Run<RUN> held[HELD ? HELD : 1];
    Run<RUN>* overflow;

    // A team that is a whole warp reads in the order of its lanes, which the banks of shared memory expect.
    static __device__ unsigned column(unsigned turn) { return (turn * LANES + (LANES == 32 ? threadIdx.x : thread_number()) % LANES) * RUN; }
    static __device__ int held_before(int run) { return run * HELD / RUNS; }
    static __device__ bool is_held(int run) { return held_before(run + 1) > held_before(run); }
    __device__ Run<RUN>& overflowed(int run) const { return overflow[(run - held_before(run)) * THREADS + threadIdx.x]; }

    // A lane has its own rows first, and then those of the lanes whose numbers differ by 1, 2, 3, ... strides.
    // weight(v, n, k, ahead) is the element in column k + ahead, where `ahead` is a constant.
    template <class Weight> __device__ __forceinline__ Weights(real*& room, Weight weight) : overflow((Run<RUN>*)room) {
        room += (RUNS - HELD) * THREADS * RUN;
        const auto load = [&](Run<RUN>& to, unsigned run) {
            const unsigned row = run % HEIGHT, k = column(0), ahead = run / HEIGHT * LANES * RUN;
            const Rows v{int(row % OWN / N), thread_number() ^ row / OWN * Rows::STRIDE};
            UNROLLED for (int n = 0; n < RUN; ++n) to.values[n] = k + ahead + n < K ? weight(v, row % N, k, ahead + n) : 0;
        };
        if constexpr (HELD < RUNS)
            PARTLY_UNROLLED for (int n = 0; n < RUNS - HELD; ++n) load(overflow[n * THREADS + threadIdx.x], n * RUNS / (RUNS - HELD));
        UNROLLED for (int run = 0; run < RUNS; ++run)
            if (is_held(run)) load(held[held_before(run)], run);
    }

    // This thread's run of a vector in some turn, with zeros past the vector's end.
    template <class Address> static __device__ __forceinline__ Run<RUN> read(int turn, Address address) {
        const unsigned k = column(turn);
        if (turn < TURNS - 1 || K % (LANES * RUN) == 0) return *(const Run<RUN>*)address(k);
        Run<RUN> run = *(const Run<RUN>*)address(k < K ? k : 0);
        UNROLLED for (int n = 0; n < RUN; ++n)
            if (k + n >= K) run.values[n] = 0;
        return run;
    }

    // This lane's terms of the team's sums, for WIDTH vectors. input(w, k) is the address of an element.
    template <int WIDTH, class Input> __device__ __forceinline__ void add_terms(real (&sums)[WIDTH][HEIGHT], Input input) const {
        // A few long chains of additions would stall, and the assembler would put off all but the most urgent.
        constexpr int CHAINS = min_of(min_of(ceil_div(8, WIDTH * HEIGHT), 4), ceil_div(TURNS * RUN, 4));
        Totals<Sum, WIDTH * HEIGHT, CHAINS> totals;
        UNROLLED for (int turn = 0; turn < TURNS; ++turn) {
            Run<RUN> weights[HEIGHT];
            UNROLLED for (int row = 0, run = turn * HEIGHT; row < HEIGHT; ++row, ++run)
                if (is_held(run)) weights[row] = held[held_before(run)];
                else weights[row] = overflowed(run);
            UNROLLED for (int w = 0; w < WIDTH; ++w) {
                const Run<RUN> x = read(turn, [&](unsigned k) { return input(w, k); });
                UNROLLED for (int n = 0; n < RUN; ++n)
                UNROLLED for (int row = 0; row < HEIGHT; ++row)
                    if (turn * LANES * RUN + n < K) totals.take(w * HEIGHT + row, weights[row].values[n] * x.values[n]);
            }
        }
        totals.template join_lanes<0>();
        UNROLLED for (int n = 0; n < WIDTH * HEIGHT; ++n) sums[n / HEIGHT][n % HEIGHT] = totals[n];
    }

    // Adds up the sums across the team. A lane is left with its own rows, of every SHARED-th vector from its own on,
    // in the places of vectors 0, SHARED, 2 * SHARED, ...
    template <int SHARED, int WIDTH> static __device__ __forceinline__ void fold(real (&sums)[WIDTH][HEIGHT]) {
        UNROLLED for (int half = OWNERS / 2; half > 0; half /= 2)
        UNROLLED for (int w = 0; w < WIDTH; ++w)
        UNROLLED for (int row = 0; row < HEIGHT / 2; ++row)
            if (row < half * OWN) sums[w][row] += exchange(sums[w][half * OWN + row], half * Rows::STRIDE);
        UNROLLED for (int bit = 1; bit < LANES / OWNERS; bit *= 2)
        UNROLLED for (int w = 0; w < WIDTH; ++w)
        UNROLLED for (int row = 0; row < OWN; ++row) {
            if (w % min_of(2 * bit, SHARED)) continue;
            const real low = sums[w][row], high = sums[bit < SHARED ? w + bit : w][row];
            const bool upper = thread_number() & bit;
            sums[w][row] = (upper ? high : low) + exchange(upper ? low : high, bit);
        }
    }

    // The thread's own rows, for its own sequences, up to WIDEST at once. input(s, k) is the address of an element.
    template <int WIDEST, class Input> __device__ __forceinline__ Registers<Group, OWN> multiply(Group group, Input input) const {
        // The team's vectors are the sequences of its first SHARING lanes.
        constexpr int SHARING = min_of(LANES, Group::LANES), VECTORS = SHARING * Group::Members::TRIPS, WIDTH = min_of(WIDEST, VECTORS);
        const unsigned first = thread_number() % Group::LANES / SHARING * SHARING;
        Registers<Group, OWN> results;
        // Where registers are short and blocks share the work, a branch keeps the assembler from mixing other
        // work in, and then spilling.
        constexpr bool STRAIGHT = WIDTH == VECTORS && (Group::SHARDS == 1 || (HELD == RUNS && sizeof(held) <= 128 * 4));
        const unsigned vectors = STRAIGHT ? 1 : min_of<long long>(VECTORS, group.batch - group.first);
        ROLLED for (unsigned start = 0; start < vectors; start += WIDTH) {
            real sums[WIDTH][HEIGHT];
            add_terms(sums, [&](int w, unsigned k) { return input((start + w) / SHARING * Group::LANES + first + (start + w) % SHARING, k); });
            fold<min_of(WIDTH, SHARING)>(sums);
            UNROLLED for (const auto s : typename Group::Members())
            UNROLLED for (int row = 0; row < OWN; ++row)
                if (WIDTH == VECTORS || (s.trip * SHARING + s % SHARING) / WIDTH * WIDTH == start) results(s)[row] = sums[s.trip * SHARING % WIDTH][row];
        }
        return results;
    }
};

// Copies to shared memory that go on in the background until the thread awaits them.
#ifdef __CUDACC__
template <int COUNT> __device__ inline void start_copy(real* to, const real* from) {
    constexpr int BYTES = COUNT * sizeof(real);
#if __CUDA_ARCH__ >= 800
    const unsigned near = __cvta_generic_to_shared(to);
    const auto far = __cvta_generic_to_global(from);
    if constexpr (BYTES == 16) asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(near), "l"(far) : "memory");
    else asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(near), "l"(far), "n"(BYTES) : "memory");
#else
    if constexpr (BYTES == 16) *(int4*)to = *(const int4*)from;
    else *to = *from;
#endif
}

__device__ inline void await_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

// threadIdx.x, hidden from the compiler, which would else keep all that follows from it in registers for good.
__device__ inline unsigned thread_anew() {
    unsigned thread;
    asm volatile("mov.u32 %0, %%tid.x;" : "=r"(thread));
    return thread;
}
#endif

// Up to MOST sequences, from `first` on, which PARTS blocks take through all the steps together.
template <int THREADS_, int PARTS, int MOST_> struct Group {
    static constexpr int THREADS = THREADS_, MOST = MOST_;
    using Single = Group<THREADS, PARTS, 1>;
    long long first = 0, batch = 1;

    __device__ Group() {}
    __device__ Group(long long B) : first(blockIdx.x / PARTS * (long long)MOST), batch(B) {}
    __device__ void advance() { first += gridDim.x / PARTS * (long long)MOST; }
    __device__ unsigned live() const { return MOST == 1 ? 1 : least<long long>(MOST, batch - first); }
    static __device__ unsigned part() { return blockIdx.x % PARTS; }

    static __device__ __forceinline__ void sync() {
        if (THREADS == 32) __syncwarp();
        else __syncthreads();
    }
};

struct Steps {
    int first, count;
};

// The steps of the chunk whose turn it is: none before the first turn, or after the last.
template <int CHUNK, bool REVERSE> __device__ inline Steps chunk_of(int turn, int T) {
    const int chunks = ceil_div(T, CHUNK), first = (REVERSE ? chunks - 1 - turn : turn) * CHUNK;
    return turn < 0 || turn >= chunks ? Steps{0, 0} : Steps{first, least(CHUNK, T - first)};
}

enum Alignment { UNALIGNED, ALIGNED };

// Rows of SIZE elements in shared memory, for each sequence of a group and SLOTS steps, which take turns.
// Of every PERIOD elements, the block has only its own RUN neighbours.
template <class Group, int SLOTS, int SIZE, int PERIOD = SIZE, int RUN = SIZE> struct Chip {
    static constexpr int OWN = SIZE / PERIOD * RUN, PITCH = 4 * ceil_div(OWN, 4);
    real* data;

    __device__ Chip(real*& room) : data(room) { room += SLOTS * Group::MOST * PITCH; }
    __device__ real* operator()(unsigned s) const { return data + (Group::MOST == 1 ? 0 : s) * PITCH; }
    __device__ real* operator()(unsigned t, unsigned s) const { return (*this)(s) + t % SLOTS * (Group::MOST * PITCH); }

    // move(near, far) for every WIDTH elements of some steps. `far` counts from the first row of the first step.
    template <int WIDTH, class Move> __device__ __forceinline__ void each(Group group, unsigned t, unsigned steps, Move move) const {
        constexpr int PIECES = OWN / WIDTH;
#pragma unroll 1
        for (unsigned item = thread_anew(); item < steps * Group::MOST * PIECES; item += Group::THREADS) {
            const unsigned step = item / PIECES / Group::MOST, s = item / PIECES % Group::MOST, i = item % PIECES * WIDTH;
            const unsigned place = (RUN == PERIOD ? 0 : group.part() * RUN) + i % RUN;
            if (s < group.live() && place < PERIOD)
                move((*this)(t + step, s) + i, (step * group.batch + group.first + s) * SIZE + i / RUN * PERIOD + place);
        }
    }

    template <Alignment ALIGNMENT> __device__ __forceinline__ void fetch(Group group, const real* rows, unsigned t = 0, unsigned steps = 1) const {
        constexpr int QUAD = 16 / sizeof(real), WIDTH = ALIGNMENT == ALIGNED && RUN % QUAD == 0 && PERIOD % QUAD == 0 ? QUAD : 1;
        each<WIDTH>(group, t, steps, [&](real* near, long long far) { start_copy<WIDTH>(near, rows + far); });
    }

    __device__ __forceinline__ void save(Group group, real* rows, unsigned t, unsigned steps) const {
        if (RUN < PERIOD || group.part() == 0) each<1>(group, t, steps, [&](real* near, long long far) { rows[far] = *near; });
    }
};

// body(s, i) for each element of each sequence. Sweeps of one size give an element to the same thread.
template <int SIZE, int THREADS, int PARTS, int MOST, class Body>
__device__ __forceinline__ void sweep(Group<THREADS, PARTS, MOST> group, Body body) {
    constexpr int PASSES = ceil_div(MOST * SIZE, THREADS);
#pragma unroll(PASSES <= 2 ? PASSES : 1)
    for (int pass = 0; pass < PASSES; ++pass) {
        const unsigned item = pass * THREADS + threadIdx.x % THREADS;
        if (item < group.live() * SIZE) body(MOST == 1 ? 0 : item / SIZE, MOST == 1 ? item : item % SIZE);
    }
}

// A team of LANES threads calls add(s, i, j, totals) for each j, and then its first calls store(s, i, totals).
template <class Totals, int SIZE, int DEPTH, int LANES, int THREADS, int PARTS, int MOST, class Add, class Store>
__device__ __forceinline__ void reduce(Group<THREADS, PARTS, MOST> group, Add add, Store store) {
    constexpr int TURNS = ceil_div(DEPTH, LANES);
    const unsigned thread = threadIdx.x % THREADS, lane = thread % LANES, items = group.live() * SIZE;
#pragma unroll 1
    for (unsigned base = 0; base < items; base += THREADS / LANES) {
        if (LANES <= 32 && base + thread / 32 * 32 / LANES >= items) break;
        if (LANES > 32 && base > 0) __syncthreads();
        const unsigned item = base + thread / LANES, s = MOST == 1 ? 0 : item / SIZE, i = item % SIZE;
        Totals totals;
        if (item < items)
#pragma unroll(TURNS <= 8 ? TURNS : 4)
            for (int turn = 0; turn < TURNS; ++turn)
                if (turn * LANES + lane < DEPTH) add(s, i, turn * LANES + lane, totals);
        totals.template gather<LANES>();
        if (item < items && lane == 0) store(s, i, totals);
    }
}

// What a loop kernel is made of: groups of sequences, and their values in registers and shared memory.

#ifdef __CUDACC__
// An instruction under a `condition`, which unlike an `if` never becomes a branch.
#define ONLY_IF(INSTRUCTION) "{ .reg .pred p; setp.ne.u32 p, %0, 0; @p " INSTRUCTION "; }" ::"r"(int(condition))

// Copies to shared memory go on in the background until the thread awaits them.
template <int COUNT> __device__ inline void start_copy(bool condition, real* to, const real* from) {
    constexpr int BYTES = COUNT * sizeof(real);
#if __CUDA_ARCH__ >= 800
    const unsigned in_shared = __cvta_generic_to_shared(to);
    const auto in_global = __cvta_generic_to_global(from);
    if constexpr (BYTES == 16) asm volatile(ONLY_IF("cp.async.cg.shared.global [%1], [%2], 16"), "r"(in_shared), "l"(in_global) : "memory");
    else asm volatile(ONLY_IF("cp.async.ca.shared.global [%1], [%2], %3"), "r"(in_shared), "l"(in_global), "n"(BYTES) : "memory");
#else
    if (!condition) return;
    if constexpr (BYTES == 16) *(int4*)to = *(const int4*)from;
    else *to = *from;
#endif
}

__device__ inline void await_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

// threadIdx.x, blockIdx.x and gridDim.x, hidden from the compiler, which would else keep all that follows from
// them in registers for good.
#define ANEW(NAME, REGISTER) \
    __device__ inline unsigned NAME() { unsigned value; asm volatile("mov.u32 %0, %%" REGISTER ";" : "=r"(value)); return value; }
ANEW(thread_anew, "tid.x")
ANEW(block_anew, "ctaid.x")
ANEW(blocks_anew, "nctaid.x")

// The same pointer, hidden likewise, so that others are found from it rather than each from the start.
template <class Real> __device__ inline Real* settled(Real* pointer) {
    asm("" : "+l"(pointer));
    return pointer;
}

__device__ inline void store_shared(bool condition, real* to, real value) {
    const unsigned address = __cvta_generic_to_shared(to);
    if constexpr (sizeof(real) == 4) asm volatile(ONLY_IF("st.shared.f32 [%1], %2"), "r"(address), "f"(float(value)) : "memory");
    else asm volatile(ONLY_IF("st.shared.f64 [%1], %2"), "r"(address), "d"(double(value)) : "memory");
}

// Only another block reads what this stores, after a barrier. `volatile` keeps it in order with that.
__device__ inline void store_global(bool condition, real* to, real value) {
    const auto address = __cvta_generic_to_global(to);
    if constexpr (sizeof(real) == 4) asm volatile(ONLY_IF("st.global.f32 [%1], %2"), "l"(address), "f"(float(value)));
    else asm volatile(ONLY_IF("st.global.f64 [%1], %2"), "l"(address), "d"(double(value)));
}
#endif

// SIZE indices, dealt to THREADS threads whose numbers are STRIDE apart. A thread takes one in each trip, and
// repeats the last if it has none left. This is both the range of a loop over them and its variable.
template <int SIZE, int THREADS = 1, int STRIDE_ = 1> struct Deal {
    static constexpr int TRIPS = ceil_div(SIZE, THREADS), STRIDE = THREADS > 1 ? STRIDE_ : 32;
    int trip = 0;
    unsigned thread = THREADS > 1 ? thread_number() : 0;

    __device__ unsigned first() const { return thread / STRIDE % THREADS; }
    __device__ unsigned wanted() const { return trip * THREADS + first(); }
    __device__ bool exists() const { return (trip + 1) * THREADS <= SIZE || wanted() < SIZE; }
    __device__ operator unsigned() const { return exists() ? wanted() : SIZE - 1; }

    __device__ Deal begin() const { return *this; }
    __device__ Deal end() const { return *this; }
    __device__ Deal operator*() const { return *this; }
    __device__ bool operator!=(Deal) const { return trip < TRIPS; }
    __device__ void operator++() { ++trip; }
};

// Up to MAX_SIZE sequences, from `first` on, which SHARDS blocks take through all the steps together. Of every SPARE
// threads, LANES take different sequences, and the others repeat their work.
template <int THREADS_, int SPARE_, int SHARDS_, int MAX_SIZE_> struct Group {
    static constexpr int THREADS = THREADS_, SPARE = SPARE_, SHARDS = SHARDS_, MAX_SIZE = MAX_SIZE_, LANES = min_of(MAX_SIZE, SPARE);
    using Members = Deal<MAX_SIZE, LANES>;
    using Single = Group<THREADS, SPARE, SHARDS, 1>;
    long long first = 0, batch = 1;

    __device__ Group() {}
    __device__ Group(long long B) : first(blockIdx.x / SHARDS * (long long)MAX_SIZE), batch(B) {}
    // Goes on to this block's next group, if there is one. Every block is launched with a first.
    __device__ bool advance() { return (first += blocks_anew() / SHARDS * (long long)MAX_SIZE) < batch; }
    __device__ unsigned live() const { return MAX_SIZE == 1 ? 1 : min_of<long long>(MAX_SIZE, batch - first); }
    __device__ bool has(unsigned s) const { return s < live(); }
    static __device__ unsigned shard() { return blockIdx.x % SHARDS; }

    // Whether this is the first of the threads that have one value of a sequence, whose numbers differ in some bits.
    __device__ bool leads(unsigned s, unsigned bits = 0) const { return has(s) && !(thread_number() & (bits | (SPARE - LANES))); }

    // One of some constants, which are for groups of 1, 2, 4, ... sequences.
    template <class... Values> static __host__ __device__ constexpr int choose(Values... each) {
        const int values[] = {each...};
        int number = 0;
        while (1 << number < MAX_SIZE) ++number;
        return values[number];
    }

    static __device__ __forceinline__ void sync() {
        if (THREADS == 32) __syncwarp();
        else __syncthreads();
    }
};

// SIZE elements in a thread's registers, for each of its sequences: of this step, and of LAGS earlier ones.
template <class Group, int SIZE, int LAGS = 0> struct Registers {
    using Member = typename Group::Members;
    real values[LAGS + 1][Member::TRIPS][SIZE] = {};

    __device__ real* operator()(int lag, Member s) { return values[lag][s.trip]; }
    __device__ real* operator()(Member s) { return values[LAGS][s.trip]; }
    __device__ real* given(Member s) { return values[0][s.trip]; }

    __device__ __forceinline__ void advance() {
        UNROLLED for (int lag = 0; lag < LAGS; ++lag)
        UNROLLED for (int trip = 0; trip < Member::TRIPS; ++trip)
        UNROLLED for (int n = 0; n < SIZE; ++n) values[lag][trip][n] = values[lag + 1][trip][n];
    }
};

enum Alignment { UNALIGNED, ALIGNED };

__host__ __device__ constexpr int next_power_of_two(int count) { return count <= 1 ? 1 : 2 * next_power_of_two(ceil_div(count, 2)); }

// Some steps in global memory: where the first one's rows are, and how many rows further on each next one's.
struct Steps {
    long long row, stride;
    int count;
};

// One CHUNK of the T steps, in the order in which they run. Before the first and after the last it is empty.
template <int CHUNK, bool REVERSE> __device__ inline Steps chunk_of(int chunk, int T, long long B) {
    const int done = chunk * CHUNK;
    return {(REVERSE ? T - 1 - done : done) * B, REVERSE ? -B : B, chunk < 0 ? 0 : min_of(CHUNK, T - done)};
}

// Rows of SIZE elements in shared memory, for each sequence of a group and SLOTS steps.
// Of every PERIOD elements, the block has only its own RUN neighbours.
template <class Group, int SLOTS, int PITCH, int SIZE, int PERIOD = SIZE, int RUN = SIZE> struct SharedRows {
    // Two sequences' rows are PITCH apart, so that those which a warp reads together start in different banks.
    static constexpr int OWN = SIZE / PERIOD * RUN, SLOT = Group::MAX_SIZE * PITCH;
    real* const data;
    // The slots take turns. A step is given the oldest value, and makes the newest.
    unsigned oldest = 0, newest = (SLOTS - 1) * SLOT;

    __device__ SharedRows(real*& room) : data(room) { room += SLOTS * SLOT; }
    __device__ real* operator()(unsigned slot, unsigned s) const { return data + slot * SLOT + (Group::MAX_SIZE == 1 ? 0 : s) * PITCH; }
    __device__ real* operator()(unsigned s) const { return (*this)(0, s) + newest; }
    __device__ real* given(unsigned s) const { return (*this)(0, s) + oldest; }
    __device__ unsigned slot_of(unsigned lag) const { return (oldest / SLOT + lag) % SLOTS; }

    __device__ void advance() {
        const unsigned next = SLOTS == 2 ? newest : oldest == (SLOTS - 1) * SLOT ? 0 : oldest + SLOT;
        newest = oldest, oldest = next;
    }

    // move(exists, in_shared, in_global) for every WIDTH elements of up to STEPS steps, from a slot on.
    // A thread keeps to the same places in a row, so it works out their addresses only once.
    template <int WIDTH, int STEPS, class Real, class Move>
    __device__ __forceinline__ void each(Group group, Real* rows, Steps steps, unsigned slot, Move move) const {
        constexpr int VECTORS = OWN / WIDTH, ALONG = min_of(Group::THREADS, next_power_of_two(VECTORS));
        constexpr int SEQUENCES = min_of(Group::THREADS / ALONG, Group::MAX_SIZE), AT_ONCE = Group::THREADS / ALONG / SEQUENCES;
        constexpr int ROWS = Group::MAX_SIZE / SEQUENCES * ceil_div(STEPS, AT_ONCE), TRIPS = ceil_div(VECTORS, ALONG);
        const unsigned thread = thread_anew() % Group::THREADS, first_s = thread / ALONG % SEQUENCES, first_step = thread / ALONG / SEQUENCES;
        const unsigned shard = RUN == PERIOD ? 0 : block_anew() % Group::SHARDS;
        rows += (steps.row + first_step * steps.stride + group.first + first_s) * SIZE;
        const int left = min_of(STEPS, steps.count) - int(first_step);
#pragma unroll(TRIPS * ROWS <= 16 ? TRIPS : 1)
        for (int trip = 0; trip < TRIPS; ++trip) {
            const unsigned i = (trip * ALONG + thread % ALONG) * WIDTH, place = shard * RUN + i % RUN;
            const bool exists = i < OWN && place < PERIOD;
            real* const in_shared = (*this)(slot + first_step, first_s) + i;
            Real* in_global = rows + (RUN == PERIOD ? i : i / RUN * PERIOD + place);
#pragma unroll(WIDTH > 1 || OWN == 1 ? 8 : 2)
            for (int step = 0; step < STEPS; step += AT_ONCE, in_global = settled(in_global + AT_ONCE * SIZE * steps.stride))
            UNROLLED for (int s = 0; s < Group::MAX_SIZE; s += SEQUENCES)
                move(exists & (step < left) & group.has(first_s + s), in_shared + step * SLOT + s * PITCH, in_global + s * (long long)SIZE);
        }
    }

    template <Alignment ALIGNMENT, int STEPS = 1>
    __device__ __forceinline__ void fetch(Group group, const real* rows, Steps steps = {0, 0, 1}, unsigned slot = 0) const {
        constexpr int QUAD = 16 / sizeof(real), WIDTH = ALIGNMENT == ALIGNED && RUN % QUAD == 0 && PERIOD % QUAD == 0 ? QUAD : 1;
        each<WIDTH, STEPS>(group, rows, steps, slot, [](bool exists, real* in_shared, const real* in_global) { start_copy<WIDTH>(exists, in_shared, in_global); });
    }

    // The lags of a history come from the rows of a state or go to them. In REVERSE, the last of those is used first.
    // A null state is all zeros.
    template <bool REVERSE> static __device__ Steps rows_of(int lag, Group group) { return {(REVERSE ? SLOTS - 2 - lag : lag) * group.batch, 0, 1}; }

    template <bool REVERSE> __device__ __forceinline__ void restore(Group group, const real* state, long long start = 0) const {
        if (state)
            ROLLED for (int lag = 0; lag < SLOTS - 1; ++lag) fetch<UNALIGNED>(group, state + start, rows_of<REVERSE>(lag, group), slot_of(lag));
        else
            ROLLED for (unsigned i = thread_anew(); i < SLOTS * SLOT; i += Group::THREADS) data[i] = 0;
    }

    template <bool REVERSE> __device__ __forceinline__ void save(Group group, real* rows) const {
        if (RUN < PERIOD || group.shard() == 0)
            ROLLED for (int lag = 0; lag < SLOTS - 1; ++lag)
                each<1, 1>(group, rows, rows_of<REVERSE>(lag, group), slot_of(lag), [](bool exists, real* in_shared, real* in_global) { if (exists) *in_global = *in_shared; });
    }
};

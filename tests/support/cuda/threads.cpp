// Runs a kernel with one fiber for each CUDA thread.
//
// A fiber runs until it must wait, so it gets as far ahead of the others as the barriers let it.
// ThreadSanitizer is told of no ordering but CUDA's own: a shuffle, for one, orders no memory.
// This file is never instrumented itself.
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <vector>

#include "emulation.h"

#ifdef THREAD_SANITIZER
#include <sanitizer/tsan_interface.h>
#else
static void* __tsan_get_current_fiber() { return nullptr; }
static void* __tsan_create_fiber(unsigned) { return nullptr; }
static void __tsan_switch_to_fiber(void*, unsigned) {}
static void __tsan_acquire(void*) {}
static void __tsan_release(void*) {}
static const unsigned __tsan_switch_to_fiber_no_sync = 1;
#endif

namespace {

constexpr unsigned WARP = 32, THREADS_AT_ONCE = 256, MOST_COPIES = 4096;
constexpr size_t STACK_BYTES = 128 << 10;

struct Barrier {
    unsigned waiting = 0, round = 0;
    char clocks[2];  // Alternate rounds differ, so that an early thread lends a late one no ordering.
};

struct Warp {
    Barrier barrier;
    double values[2][WARP];
};

struct Block {
    Barrier barrier;
    std::vector<Warp> warps;
    char* memory;
};

struct Copy {
    void* to;
    const void* from;
    int bytes;
};

// Where to go on from. Unlike swapcontext, the compiler's own jumps make no system call.
struct Context {
    void* registers[5];
    void* identity;
};

// Fibers last as long as the process, and each launch gives them new threads to run.
struct Fiber {
    Context context;
    emulation::Place place;
    Block* block;
    Copy* copies;
    unsigned copies_started, round;
    const Barrier* awaited;
    bool finished;
};

using Kernel = void (*)(const long long*);
Kernel kernel;
const long long* arguments;
Context scheduler;
std::deque<Fiber> fibers;
Fiber* current;
bool progressed;
char launch_clock, finish_clock;

[[gnu::noipa]] void jump(Context& to) { __builtin_longjmp(to.registers, 1); }

[[gnu::noipa]] void hand_over(Context& from, Context& to) {
    __tsan_switch_to_fiber(to.identity, __tsan_switch_to_fiber_no_sync);
    if (!__builtin_setjmp(from.registers)) jump(to);
}

void pause() { hand_over(current->context, scheduler); }

void meet(Barrier& barrier, unsigned threads) {
    progressed = true;
    if (++barrier.waiting == threads) {
        barrier.waiting = 0;
        ++barrier.round;
    } else {
        current->awaited = &barrier;
        current->round = barrier.round;
        pause();
    }
}

void meet_in_order(Barrier& barrier, unsigned threads) {
    char* clock = &barrier.clocks[barrier.round % 2];
    __tsan_release(clock);
    meet(barrier, threads);
    __tsan_acquire(clock);
}

Warp& own_warp() { return current->block->warps[current->place.thread.x / WARP]; }

void run_threads() {
    for (;;) {
        pause();
        __tsan_acquire(&launch_clock);
        kernel(arguments);
        __tsan_release(&finish_clock);
        current->finished = progressed = true;
    }
}

[[gnu::noipa]] void add_fiber() {
    const size_t bytes = STACK_BYTES + MOST_COPIES * sizeof(Copy);
    char* memory = (char*)mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    current = &fibers.emplace_back();
    current->context.identity = __tsan_create_fiber(0);
    current->copies = (Copy*)(memory + STACK_BYTES);
    ucontext_t start;
    getcontext(&start);
    start.uc_stack = {memory, 0, STACK_BYTES};
    makecontext(&start, run_threads, 0);
    if (!__builtin_setjmp(scheduler.registers)) setcontext(&start);
}

// False if the fibers wait for each other for ever.
bool run_to_the_end(size_t count) {
    for (bool backwards = false;; backwards = !backwards) {
        bool finished = true;
        progressed = false;
        for (size_t turn = 0; turn < count; ++turn) {
            current = &fibers[backwards ? count - 1 - turn : turn];
            if (current->finished) continue;
            finished = false;
            if (current->awaited && current->awaited->round == current->round) continue;
            current->awaited = nullptr;
            hand_over(scheduler, current->context);
        }
        if (finished || !progressed) return finished;
    }
}

bool run_blocks(unsigned first, unsigned count, Index grid, unsigned threads, size_t shared_bytes) {
    while (fibers.size() < count * threads) add_fiber();
    std::vector<Block> blocks(count);
    for (unsigned n = 0; n < count; ++n) {
        blocks[n].warps.resize(threads / WARP);
        blocks[n].memory = (char*)memset(malloc(shared_bytes), 0xff, shared_bytes);  // NaN in either precision
        for (unsigned thread = 0; thread < threads; ++thread) {
            Fiber& fiber = fibers[n * threads + thread];
            fiber.place = {{thread, 0}, {(first + n) % grid.x, (first + n) / grid.x}, {threads, 1}, grid};
            fiber.block = &blocks[n];
            fiber.copies_started = 0;
            fiber.finished = false;
        }
    }
    __tsan_release(&launch_clock);
    const bool finished = run_to_the_end(count * threads);
    __tsan_acquire(&finish_clock);
    for (Block& block : blocks) free(block.memory);
    if (!finished) fibers.clear();
    return finished;
}

}  // namespace

namespace emulation {

const Place& place() { return current->place; }
char (*block_memory())[] { return (char (*)[])current->block->memory; }
void sync_block() { meet_in_order(current->block->barrier, current->place.threads.x); }
void sync_warp() { meet_in_order(own_warp().barrier, WARP); }

double shuffle(double value, int lane_mask) {
    Warp& warp = own_warp();
    double* values = warp.values[warp.barrier.round % 2];
    const unsigned lane = current->place.thread.x % WARP;
    values[lane] = value;
    meet(warp.barrier, WARP);
    return values[lane ^ lane_mask];
}

// A copy spoils its destination at once, and lands as late as it may.
void start_copy(void* to, const void* from, int bytes) {
    if (current->copies_started == MOST_COPIES || ((size_t)to | (size_t)from) % bytes) abort();
    memset(to, 0xff, bytes);
    current->copies[current->copies_started++] = {to, from, bytes};
}

void await_copies() {
    for (const Copy* copy = current->copies; current->copies_started > 0; --current->copies_started, ++copy)
        memcpy(copy->to, copy->from, copy->bytes);
}

}  // namespace emulation

void arrive(unsigned* counter) {
    __tsan_release(counter);
    ++*counter;
    progressed = true;
}

unsigned count_arrivals(const unsigned* counter) {
    pause();
    __tsan_acquire((void*)counter);
    return *counter;
}

// The shape is {blocks along x, blocks along y, threads, bytes of shared memory, cooperative, sampled}.
// Of a sampled grid, only the last block of each row runs.
extern "C" bool launch(Kernel entry, const long long* shape, const long long* words) {
    kernel = entry;
    arguments = words;
    scheduler.identity = __tsan_get_current_fiber();
    const Index grid = {unsigned(shape[0]), unsigned(shape[1])};
    const int blocks = grid.x * grid.y, threads = shape[2];
    const bool cooperative = shape[4], sampled = shape[5];
    const int wave = sampled ? 1 : cooperative ? blocks : THREADS_AT_ONCE / threads;
    // The last blocks go first, so that one that relies on an earlier one reads NaN.
    for (int end = blocks; end > 0; end -= sampled ? grid.x : wave) {
        const int count = std::min(wave, end);
        if (!run_blocks(end - count, count, grid, threads, shape[3])) return false;
    }
    return true;
}

// Runs a kernel with one fiber for each CUDA thread.
//
// A fiber runs until it must wait, so it gets as far ahead of the others as the barriers let it.
// ThreadSanitizer is told of no ordering but CUDA's own: a shuffle, for one, orders no memory.
// This file is never instrumented itself.
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdio>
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
static void __tsan_destroy_fiber(void*) {}
static void __tsan_switch_to_fiber(void*, unsigned) {}
static void __tsan_acquire(void*) {}
static void __tsan_release(void*) {}
static const unsigned __tsan_switch_to_fiber_no_sync = 1;
#endif

namespace {

constexpr unsigned WARP = 32, THREADS_AT_ONCE = 2048, MOST_COPIES = 4096;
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

struct Fiber {
    ucontext_t context;
    emulation::Place place;
    Block* block;
    void* identity;
    Copy* copies;
    unsigned copies_started = 0, round = 0;
    const Barrier* awaited = nullptr;
    bool finished = false;
};

using Kernel = void (*)(const long long*);
Kernel kernel;
const long long* arguments;
ucontext_t scheduler;
void* scheduler_identity;
Fiber* current;
bool progressed;
char launch_clock, finish_clock;

void pause() {
    __tsan_switch_to_fiber(scheduler_identity, __tsan_switch_to_fiber_no_sync);
    swapcontext(&current->context, &scheduler);
}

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

void run_thread() {
    __tsan_acquire(&launch_clock);
    kernel(arguments);
    __tsan_release(&finish_clock);
    current->finished = progressed = true;
    pause();
}

char* thread_memory(size_t thread) {
    static std::vector<char*> pool;
    while (pool.size() <= thread) {
        const size_t bytes = STACK_BYTES + MOST_COPIES * sizeof(Copy);
        pool.push_back((char*)mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    }
    return pool[thread];
}

// False if the fibers wait for each other for ever.
bool run_to_the_end(std::deque<Fiber>& fibers) {
    for (bool backwards = false;; backwards = !backwards) {
        bool finished = true;
        progressed = false;
        for (size_t turn = 0; turn < fibers.size(); ++turn) {
            current = &fibers[backwards ? fibers.size() - 1 - turn : turn];
            if (current->finished) continue;
            finished = false;
            if (current->awaited && current->awaited->round == current->round) continue;
            current->awaited = nullptr;
            __tsan_switch_to_fiber(current->identity, __tsan_switch_to_fiber_no_sync);
            swapcontext(&scheduler, &current->context);
        }
        if (finished || !progressed) return finished;
    }
}

bool run_blocks(unsigned first, unsigned count, Index grid, unsigned threads, size_t shared_bytes) {
    std::vector<Block> blocks(count);
    std::deque<Fiber> fibers;
    for (unsigned number = first; number < first + count; ++number) {
        Block& block = blocks[number - first];
        block.warps.resize(threads / WARP);
        block.memory = (char*)memset(malloc(shared_bytes), 0xff, shared_bytes);  // NaN in either precision
        for (unsigned thread = 0; thread < threads; ++thread) {
            char* memory = thread_memory(fibers.size());
            Fiber& fiber = fibers.emplace_back();
            fiber.place = {{thread, 0}, {number % grid.x, number / grid.x}, {threads, 1}, grid};
            fiber.block = &block;
            fiber.identity = __tsan_create_fiber(0);
            fiber.copies = (Copy*)(memory + STACK_BYTES);
            getcontext(&fiber.context);
            fiber.context.uc_stack = {memory, 0, STACK_BYTES};
            makecontext(&fiber.context, run_thread, 0);
        }
    }
    __tsan_release(&launch_clock);
    const bool finished = run_to_the_end(fibers);
    __tsan_acquire(&finish_clock);
    for (Fiber& fiber : fibers) __tsan_destroy_fiber(fiber.identity);
    for (Block& block : blocks) free(block.memory);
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

// The shape is {blocks along x, blocks along y, threads, bytes of shared memory, cooperative}.
extern "C" bool launch(Kernel entry, const long long* shape, const long long* words) {
    kernel = entry;
    arguments = words;
    scheduler_identity = __tsan_get_current_fiber();
    const Index grid = {unsigned(shape[0]), unsigned(shape[1])};
    const unsigned blocks = grid.x * grid.y, threads = shape[2];
    const unsigned wave = shape[4] ? blocks : THREADS_AT_ONCE / threads;
    for (unsigned first = 0; first < blocks; first += wave)
        if (!run_blocks(first, std::min(wave, blocks - first), grid, threads, shape[3])) return false;
    return true;
}

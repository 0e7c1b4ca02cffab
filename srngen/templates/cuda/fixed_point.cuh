// Sums that many threads add to in any order, and that still come out the same to the bit.
//
// Integer addition is associative, so the terms are added as integers, in units that suit the largest of them. A sum
// goes through four phases, with a barrier between each two: it is cleared, it is scaled to each of its terms, the
// terms are added, and it is read. `terms` is a bound on their number.

// It takes the room of four reals, all of which are zero when it is clear.
struct FixedPoint {
    static constexpr int LIMBS = sizeof(real) / 4, BIAS = 2048, TAKEN = -1;
    // Every finite term is below 2^(exponent - BIAS).
    int exponent;
    // One bit for +inf and one for -inf. A NaN sets both.
    unsigned infinities;
    unsigned long long limbs[LIMBS];

    // A limb has this many bits for each term, and the rest for what adding them carries.
    static __device__ int bits(long long terms) { return __clzll(terms) - 1; }

    __device__ real value(int scale, long long terms) const {
        if (infinities) return infinities == 1 ? REAL_INFINITY : infinities == 2 ? -REAL_INFINITY : REAL_NAN;
        real sum = 0;
        UNROLLED for (int n = LIMBS - 1; n >= 0; --n) sum = ldexp(sum, -bits(terms)) + real((long long)limbs[n]);
        return ldexp(sum, scale - BIAS - bits(terms));
    }
};

__device__ inline bool is_finite(real x) { return -REAL_INFINITY < x && x < REAL_INFINITY; }

// For a sum that several threads may be clearing at once.
__device__ inline void clear_sum(real* room) {
    UNROLLED for (int word = 0; word <= FixedPoint::LIMBS; ++word) atomicExch((unsigned long long*)room + word, 0ull);
}

__device__ inline void scale_sum(real* room, real term) {
    FixedPoint& sum = *(FixedPoint*)room;
    if (!is_finite(term)) {
        atomicOr(&sum.infinities, term > 0 ? 1u : term < 0 ? 2u : 3u);
    } else if (term != 0) {
        int exponent;
        frexp(term, &exponent);
        atomicMax(&sum.exponent, exponent + FixedPoint::BIAS);
    }
}

__device__ inline void add_to_sum(real* room, real term, long long terms) {
    FixedPoint& sum = *(FixedPoint*)room;
    if (!is_finite(term) || term == 0) return;
    real rest = ldexp(term, FixedPoint::BIAS - sum.exponent);
    UNROLLED for (int n = 0; n < FixedPoint::LIMBS; ++n) {
        rest = ldexp(rest, FixedPoint::bits(terms));
        const long long units = llrint(rest);
        atomicAdd(&sum.limbs[n], (unsigned long long)units);
        rest -= real(units);
    }
}

__device__ inline real read_sum(const real* room, long long terms) {
    const FixedPoint& sum = *(const FixedPoint*)room;
    return sum.value(sum.exponent, terms);
}

// Adds a sum to a value. Of all the threads that call this for one sum, only the first does anything.
__device__ inline void flush_sum(real* room, real* to, long long terms) {
    FixedPoint& sum = *(FixedPoint*)room;
    const int exponent = atomicExch(&sum.exponent, FixedPoint::TAKEN);
    if (exponent != FixedPoint::TAKEN) *to += sum.value(exponent, terms);
}

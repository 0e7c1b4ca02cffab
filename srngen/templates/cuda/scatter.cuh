// Sums into the rows of a table that one-hot symbols pick.

// Sums value(row, i) into row symbol(row) of a table for each split. One thread alone touches each entry: a
// column is divided among OWNERS threads, by symbol.
template <int SYMBOLS, int SIZE, int OWNERS, class Symbol, class Value>
__device__ __forceinline__ void scatter(RowRange splits, Summands summands, real* tables, Symbol symbol, Value value) {
    fused_loop<OWNERS * SIZE>(splits, [&](long long split, unsigned item) {
        const unsigned owner = item / SIZE, i = item % SIZE;
        real* const column = tables + split * SYMBOLS * SIZE + i;
        for (unsigned entry = owner; entry < SYMBOLS; entry += OWNERS) column[entry * SIZE] = 0;
        for (long long n = 0; n < summands.number(split); ++n) {
            const long long row = summands.row(split, n);
            const unsigned entry = symbol(row);
            if (entry % OWNERS == owner) column[entry * SIZE] += value(row, i);
        }
    });
}

"""How large a spec may be. Each limit is far above real use, and is checked before the work it bounds."""

EQUATIONS = 500
OPERATIONS = 20_000
# Of SymPy's own operations, which are handled by recursion. A tensor restarts the count.
NESTING = 150
LAG = 100_000
# Different steps at which one Input or Var is read.
TAPS = 512
AXES = 8
OPERANDS = 10
ELEMENTS = 2**31 - 1
# Of a sparse constant that is used other than in a product.
DENSIFIED = 2**26
# Symbols travel as floats, and float32 counts exactly up to here.
SYMBOLS = 2**24

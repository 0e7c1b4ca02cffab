"""Each scalar function and its slopes, by the textbook's formulas in mpmath."""

from mpmath import mp


def pole(above, below):
    return above / below if below else mp.inf * above


def logistic(x):
    return 1 / (1 + mp.exp(-x))


def sinc_slope(x):
    # The two terms agree in twice as many bits as x has leading zeros.
    with mp.extraprec(2 * max(0, -mp.mag(x)) if x and mp.isfinite(x) else 0):
        return (mp.cos(x) - mp.sin(x) / x) / x if x and mp.isfinite(x) else mp.zero


def erfc(x):
    # mpmath's own overflows at the largest arguments.
    return mp.erfc(x) if abs(x) < 100 else 1 - mp.sign(x)


def power(x, y):
    if x < 0 and not mp.isint(y):
        return mp.nan
    return mp.inf if x == 0 and y < 0 else x**y


def cosine(side, other):
    return side / mp.hypot(side, other) if side and mp.isfinite(side) else mp.sign(side)


def quotient(x, y):
    """The whole times that y goes into x, or NaN within rounding of a jump."""
    ratio = pole(x, y)
    clear = mp.isfinite(ratio) and abs(ratio - mp.nint(ratio)) > 1e-6 * (1 + abs(ratio))
    return mp.floor(ratio) if clear else mp.nan


def whole(rounding):
    return lambda x: rounding(x) if mp.isfinite(x) else x


def flat(_):
    return mp.zero


def fixed_power(numerator, denominator=1):
    def value(x, less=0):
        return power(x, mp.mpf(numerator) / denominator - less)

    return value, lambda x: value(x, less=1) * numerator / denominator


def of_reciprocal(function):
    return lambda x: function(pole(1, x))


# The value, and then the slope by each argument.
FUNCTIONS = {
    "exp": (mp.exp, mp.exp),
    "expm1": (mp.expm1, mp.exp),
    "exp2": (lambda x: mp.exp(x * mp.ln2), lambda x: mp.exp(x * mp.ln2) * mp.ln2),
    "log": (mp.log, lambda x: pole(1, x)),
    "log1p": (mp.log1p, lambda x: pole(1, 1 + x)),
    "log2": (lambda x: mp.log(x) / mp.ln2, lambda x: pole(1, x * mp.ln2)),
    "log10": (lambda x: mp.log(x) / mp.ln10, lambda x: pole(1, x * mp.ln10)),
    "erf": (mp.erf, lambda x: 2 * mp.exp(-x * x) / mp.sqrt(mp.pi)),
    "erfc": (erfc, lambda x: -2 * mp.exp(-x * x) / mp.sqrt(mp.pi)),
    "sigmoid": (logistic, lambda x: logistic(x) * logistic(-x)),
    "softplus": (lambda x: mp.log1p(mp.exp(x)), logistic),
    "sin": (mp.sin, mp.cos),
    "cos": (mp.cos, lambda x: -mp.sin(x)),
    "tan": (mp.tan, lambda x: mp.sec(x) ** 2),
    "cot": (lambda x: pole(1, mp.tan(x)), lambda x: pole(-1, mp.sin(x) ** 2)),
    "sec": (mp.sec, lambda x: mp.sec(x) * mp.tan(x)),
    "csc": (lambda x: pole(1, mp.sin(x)), lambda x: pole(-mp.cos(x), mp.sin(x) ** 2)),
    "sinc": (mp.sinc, sinc_slope),
    "asin": (mp.asin, lambda x: pole(1, mp.sqrt(1 - x * x))),
    "acos": (mp.acos, lambda x: pole(-1, mp.sqrt(1 - x * x))),
    "atan": (mp.atan, lambda x: 1 / (1 + x * x)),
    "acot": (of_reciprocal(mp.atan), lambda x: -1 / (1 + x * x)),
    "asec": (of_reciprocal(mp.acos), lambda x: pole(1, abs(x) * mp.sqrt(x * x - 1))),
    "acsc": (of_reciprocal(mp.asin), lambda x: pole(-1, abs(x) * mp.sqrt(x * x - 1))),
    "sinh": (mp.sinh, mp.cosh),
    "cosh": (mp.cosh, mp.sinh),
    "tanh": (mp.tanh, lambda x: mp.sech(x) ** 2),
    "coth": (lambda x: pole(1, mp.tanh(x)), lambda x: pole(-1, mp.sinh(x) ** 2)),
    "sech": (mp.sech, lambda x: -mp.sech(x) * mp.tanh(x)),
    "csch": (lambda x: pole(1, mp.sinh(x)), lambda x: pole(-1, mp.sinh(x) * mp.tanh(x))),
    "asinh": (mp.asinh, lambda x: 1 / mp.sqrt(1 + x * x)),
    "acosh": (mp.acosh, lambda x: pole(1, mp.sqrt(x * x - 1))),
    "atanh": (mp.atanh, lambda x: pole(1, 1 - x * x)),
    "acoth": (of_reciprocal(mp.atanh), lambda x: pole(1, 1 - x * x)),
    "asech": (of_reciprocal(mp.acosh), lambda x: pole(-1, x * mp.sqrt(1 - x * x))),
    "acsch": (of_reciprocal(mp.asinh), lambda x: pole(-1, abs(x) * mp.sqrt(1 + x * x))),
    "Abs": (abs, mp.sign),
    "relu": (lambda x: max(x, mp.zero), lambda x: mp.mpf(x > 0)),
    "sign": (mp.sign, flat),
    "Heaviside": (lambda x: (1 + mp.sign(x)) / 2, flat),
    "floor": (whole(mp.floor), flat),
    "ceiling": (whole(mp.ceil), flat),
    "frac": (lambda x: x - whole(mp.floor)(x), lambda x: mp.one),
    "sqrt": fixed_power(1, 2),
    "cbrt": fixed_power(1, 3),
    "real_root": (lambda x: mp.sign(x) * mp.cbrt(abs(x)), lambda x: 1 / mp.cbrt(x * x) / 3 if x else mp.nan),
    **{f"**{n}": fixed_power(n) for n in (2, 3, 7, 16, 17, -1, -2, -3, -20)},
    **{f"**{n}/{d}": fixed_power(n, d) for n, d in ((-1, 2), (3, 2), (-3, 2), (1, 10))},
    "/": (pole, lambda x, y: pole(1, y), lambda x, y: pole(-x, y * y)),
    "**": (
        power,
        lambda x, y: y * power(x, y - 1) if y else mp.zero,
        lambda x, y: power(x, y) * mp.log(x) if x or y <= 0 else mp.zero,
    ),
    "hypot": (mp.hypot, cosine, lambda x, y: cosine(y, x)),
    "atan2": (mp.atan2, lambda y, x: pole(x, x * x + y * y), lambda y, x: pole(-y, x * x + y * y)),
    "Mod": (lambda x, y: mp.fmod(x, y) if y else mp.nan, lambda x, y: mp.one, lambda x, y: -quotient(x, y)),
    "Max": (max, lambda x, y: (1 + mp.sign(x - y)) / 2, lambda x, y: (1 - mp.sign(x - y)) / 2),
    "Min": (min, lambda x, y: (1 - mp.sign(x - y)) / 2, lambda x, y: (1 + mp.sign(x - y)) / 2),
}

# A function of two arguments, with None for the one that varies.
WITH_A_CONSTANT = {
    "**,base": ("**", 10, None),
    "/,numerator": ("/", 3, None),
    "hypot,side": ("hypot", None, 3),
    "hypot,zero": ("hypot", 0, None),
    "atan2,x": ("atan2", None, -2),
    "atan2,y": ("atan2", 3, None),
    "Mod,divisor": ("Mod", None, 3),
}


def partly_applied(name, *arguments):
    def applied(formula):
        return lambda x: formula(*(x if each is None else mp.mpf(each) for each in arguments))

    value, *slopes = FUNCTIONS[name]
    return applied(value), applied(slopes[arguments.index(None)])


FUNCTIONS |= {name: partly_applied(*call) for name, call in WITH_A_CONSTANT.items()}


@mp.workprec(200)
def exact(formula, point):
    """A result, NaN unless it is real; and how far it moves for a relative change of 1 in each argument."""

    def at(*arguments):
        return mp.nan if isinstance(result := formula(*arguments), mp.mpc) else result

    point, nudge = list(map(mp.mpf, point)), mp.ldexp(1, -90)
    result = at(*point)
    moves = [at(*point[:k], x + x * nudge, *point[k + 1 :]) - result for k, x in enumerate(point)]
    return float(result), float(sum(abs(move) / nudge for move in moves if mp.isfinite(move)))

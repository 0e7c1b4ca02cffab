"""More forms of expression for random specs: indexing, windows, convolution, inner gradients, complex values.

Each takes a Writer, a shape and a depth, and returns the text of a real tensor with exactly that shape.
"""

REDUCTIONS = ("total", "mean", "amax", "amin", "logsumexp")
ALONG_AN_AXIS = (
    *("cumsum({}, axis={})", "cumsum({}, axis={})", "softmax({}, axis={})", "log_softmax({}, axis={})"),
    "layer_norm({}, 0.01, axis={})",
)


def inserted(shape, axis, *sizes):
    return (*shape[:axis], *sizes, *shape[axis:])


def replaced(shape, axis, *sizes):
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def product(shape):
    return "*".join(f"({size})" for size in shape)


def any_axis(w, shape):
    """An axis, and how a spec might write it."""
    axis = w.random.randrange(len(shape))
    return axis, axis - len(shape) * w.chance(0.3)


def whole_numbers(w, shape, low, high):
    """Nested lists."""
    if not shape:
        return w.random.randrange(low, high)
    return [whole_numbers(w, shape[1:], low, high) for _ in range(int(shape[0]))]


def index(w, shape, rows, depth, negative=True):
    """Whole numbers that are valid along an axis of this many rows."""
    count = w.number(rows)
    kinds = ["frozen", "input", "input", "static", "rounded", "pointer"] + ["argmax"] * 2 * (len(shape) < 3)
    kinds += ["constant"] * 5 * all(map(str.isdigit, (*shape, rows))) + ["counted"] * (len(shape) == 1)
    name = f"i{len(w.lines)}"
    form = w.random.choice(["{}"] * 4 + [f"{rows} - 1 - {{}}"] + [f"{{}} - ({rows})"] * negative)
    low = -count * (negative and form == "{}" and w.chance(0.5))
    match kind := w.random.choice(kinds):
        case "constant":
            text = f"constant(np.array({whole_numbers(w, shape, low, count)}))"
        case "counted":
            text = f"Mod(as_tensor(2*arange({shape[0]}) + 1), {rows})"
        case "frozen":
            init = f"init=lambda rng, shape: rng.integers({count}, size=shape)"
            text = w.declare("Param", name, shape, init, "trainable=False")
        case "input":
            text = w.declare("Input", name, shape) + w.random.choice(["[t]", "[t]", "[t - 1]"])
        case "static":
            text = w.declare("Static", name, shape)
        case "rounded":
            text = f"floor(({rows} - 0.01)*sigmoid({w.expression(shape, depth)}))"
        case "argmax":
            axis = w.random.randint(0, len(shape))
            text = f"argmax({w.expression(inserted(shape, axis, rows), depth)}, axis={axis})"
        case "pointer":
            w.declare("Var", name, shape)
            move = "1" if w.chance(0.5) else f"Piecewise((2, {w.leaf(shape)} > 0.1), (1, True))"
            w.equations.append(f"Eq({name}[t], Mod(as_tensor({name}[t - 1] + {move}), {rows}))")
            text = name + w.random.choice(["[t]", "[t - 1]"])
    if kind in ("frozen", "input", "static"):
        w.ranges[name] = low, count - 1
    return form.format(text)


def wild_index(w, shape, rows):
    """Some of its elements are valid, and others too large, too small, infinite or NaN."""
    value = f"sin(3*({w.leaf(shape)}) + 0.3)"
    forms = [f"({rows} + 2)*{value}", f"({rows})*sqrt({value} + 0.7)/1.2", f"exp(30*{value} - 25)"]
    return f"floor({w.random.choice([*forms, f'-log(relu({value} + 0.6)/1.7)'])})"


def table(w, shape, depth):
    return w.weight(shape) if w.chance(0.3) else w.expression(shape, depth)


def taken(w, shape, depth):
    start = w.random.randint(0, len(shape))
    stop = w.random.randint(start + (len(shape) == 3 and start < 3), len(shape))
    if len(shape) == 3 and start == stop:
        start -= 1
    rows = w.axis()
    values = table(w, (*shape[:start], rows, *shape[stop:]), depth)
    return f"take({values}, {index(w, shape[start:stop], rows, 0)}, axis={start})"


def taken_where_valid(w, shape, depth):
    """An index out of range gives a NaN, which a branch that is not selected must drop."""
    rows = w.axis()
    at = w.name(f"floor(({rows} + 1)*sigmoid(3*({w.expression(shape, 0)})))", shape)
    return f"Piecewise((take({table(w, (rows,), depth)}, {at}), {at} < {rows}), (0.5, True))"


def out_of_range(w, shape, depth):
    """The comparison is false at a NaN, so the result is finite and yet shows where the NaNs were."""
    rows = w.axis()
    match w.random.choice(["rows", "elements", "window"] + ["along", "scatter"] * bool(shape)):
        case "rows":
            text = f"take({table(w, (rows, *shape[1:]), depth)}, {wild_index(w, shape[:1], rows)})"
        case "elements":
            text = f"take({table(w, (rows,), depth)}, {wild_index(w, shape, rows)})"
        case "window":
            signal = w.random.choice(w.signals)
            (values, length), own = window(w, signal), signal.shape
            return w.convert(unless_nan(w, f"take({values}, {wild_index(w, (), length)})"), own, shape)
        case "along":
            values = table(w, (*shape[:-1], rows), depth)
            text = f"take_along_axis({values}, {wild_index(w, shape, rows)}, axis=-1)"
        case "scatter":
            values = w.expression(("2", *shape[1:]), depth)
            text = f"scatter_add({values}, {wild_index(w, ('2',), shape[0])}, {shape[0]})"
    return unless_nan(w, text)


def unless_nan(w, text):
    w.lines.append(f"{(name := f'n{len(w.lines)}')} = {text}")
    return f"Piecewise(({name}, {name} < 1000), (0.5, True))"


def taken_along(w, shape, depth):
    (axis, written), rows = any_axis(w, shape), w.axis()
    # Along any other axis, one of the two may broadcast.
    narrow = tuple("1" if n != axis and w.chance(0.4) else size for n, size in enumerate(shape))
    of_table, of_index = w.random.sample([shape, narrow], 2)
    values = table(w, replaced(of_table, axis, rows), depth)
    return f"take_along_axis({values}, {index(w, of_index, rows, 0)}, axis={written})"


def scattered(w, shape, depth):
    edges = w.axis()
    if w.chance(0.4):
        sources = f"take({w.leaf(shape)}, {index(w, (edges,), shape[0], 0)})"
        values = f"{w.param((edges, *['1'] * (len(shape) - 1)))}*{sources}"
    else:
        values = w.expression((edges, *shape[1:]), depth)
    return f"scatter_add({values}, {index(w, (edges,), shape[0], 0, negative=False)}, {shape[0]})"


def fancy(w, shape, depth):
    axis, _ = any_axis(w, shape)
    size, before = shape[axis], ":, " * axis
    if w.chance(0.4):
        whole = w.expression(replaced(shape, axis, "3"), depth)
        picked = f"as_tensor({whole})[{before}{whole_numbers(w, ['4'], -3, 3)}]"
        return w.convert(picked, replaced(shape, axis, "4"), shape)
    entry, length = w.random.choice(
        [("::-1", size), ("::2", f"2*({size})"), ("1::2", f"2*({size})"), ("::-3", f"3*({size})")]
    )
    return f"as_tensor({w.expression(replaced(shape, axis, length), depth)})[{before}{entry}]"


def one_hot(w, shape, depth):
    if len(shape) < 3 and w.chance(0.5):
        rows = w.axis()
        return f"matmul({w.weight((*shape, rows))}, one_hot({index(w, (), rows, depth, False)}, {rows}))"
    return f"one_hot({index(w, shape[:-1], shape[-1], depth, False)}, {shape[-1]})*({w.leaf(shape)})"


def fixed(w, shape, depth):
    """Beside a value: an array that the sizes alone decide."""
    value, last = w.expression(shape, depth), shape[-1]
    forms = [f"({value})*cos(arange({last}))", f"concat(zeros({', '.join(('1', *shape[1:]))}), {value})[:-1]"]
    return w.random.choice([*forms, f"matmul({value}, eye({last}) - {w.param((last, last))})"])


def constant(w, shape, depth):
    rows = shape[0] if shape[0].isdigit() else w.random.choice("25")
    columns, rest = w.random.choice("334"), shape[1:2]
    entries = [
        [w.random.choice([0, 0, 0, 1, -0.5, 0.3]) for _ in range(int(columns))] for _ in range(int(rows))
    ]
    entries[-1][0] = 0.7
    kind = w.random.choice(["np.array", "np.array", "sparse.csr_array", "sparse.coo_matrix"])
    if not rest and w.chance(0.3):
        text = f"matmul({w.expression((columns,), depth)}, constant({kind}({entries}).T))"
    else:
        text = f"matmul(constant({kind}({entries})), {w.expression((columns, *rest), depth)})"
    return w.convert(text, (rows, *rest), shape)


def transposed(w, shape, depth):
    order = w.random.sample(range(len(shape)), len(shape))
    if w.chance(0.3):
        return f"transpose({w.expression(shape[::-1], depth)})"
    operand = w.expression(tuple(shape[order.index(axis)] for axis in range(len(shape))), depth)
    return f"transpose({operand}, {', '.join(map(str, order))})"


def joined_along(w, shape, depth):
    axis, written = any_axis(w, shape)
    if w.chance(0.5):
        whole = w.expression(replaced(shape, axis, f"2*({shape[axis]})"), depth)
        return f"Mul(*split({whole}, 2, axis={written}))"
    parts = w.expression(replaced(shape, axis, "1"), 0), w.expression(shape, depth)
    return f"concat({', '.join(parts)}, axis={written})[{':, ' * axis}:-1]"


def along(w, shape, depth):
    return w.random.choice(ALONG_AN_AXIS).format(w.expression(shape, depth), any_axis(w, shape)[1])


def reduced_along(w, shape, depth):
    function, axis = w.random.choice(REDUCTIONS), w.random.randint(0, len(shape))
    if shape and (len(shape) == 3 or w.chance(0.25)):
        axes = tuple(w.random.sample(range(len(shape)), w.random.randint(1, len(shape))))
        return f"{function}({w.expression(shape, depth)}, axis={axes}, keepdims=True)*({w.leaf(shape)})"
    return f"{function}({w.expression(inserted(shape, axis, w.axis()), depth)}, axis={axis})"


def window(w, signal):
    """The text of a window, and its length."""
    length = w.random.choice(["K", "K", "K + 2", "3", "1"])
    end = signal.offset + w.random.choice([0, 0, 0, -1] + [1] * 3 * signal.ready)
    return f"{signal.name}[t + {end} - ({length}) : t + {end}]".replace(" + 0", ""), length


def windowed(w, shape, depth):
    signal = w.random.choice(w.signals)
    (text, length), own = window(w, signal), signal.shape
    match w.random.choice(["dense", "filter", "twice", "delay", "delays", "delays", "flat"]):
        case "dense":
            return w.convert(text, (length, *own), shape)
        case "filter":
            text = f"total({w.param((length, *own))}*{text}, axis=0)"
        case "twice":
            text = f"mean(tanh({text}), axis=0)*{window(w, signal)[0]}[0] + {w.read(signal)[0]}"
        case "delay":
            text = f"take({text}, {index(w, (), length, depth)})"
        case "delays":
            delays = f"as_tensor({index(w, own, length, 0)})[None]"
            text = f"take_along_axis({text}, {delays}, 0)[0]"
        case "flat":
            text, own = (
                f"take(reshape({text}, {product((length, *own))}), {index(w, ('2',), length, 0)})",
                ("2",),
            )
    return w.convert(text, own, shape)


def convolved(w, shape, depth):
    padding, channels = w.random.choice(["same", "valid", "circular"]), w.random.choice(["1", "2", "N"])
    # Axes of space that the result lacks are averaged away.
    spare = tuple(w.random.choice("23") for _ in range(w.random.randint(len(shape) == 1, 4 - len(shape))))
    space = (*spare, *shape[:-1])
    taps = [w.random.choice(["1", "2", "3", "K"] if len(space) < 3 else "12") for _ in space]
    if padding == "valid":
        space = tuple(f"{size} + {tap} - 1" for size, tap in zip(space, taps, strict=True))
    if len(space) == 3:
        flat = w.expression((product(space[:2]), space[2], channels), 0)
        image = f"reshape({flat}, {', '.join(space)}, {channels})"
    else:
        image = w.expression((*space, channels), depth)
    kernel = w.weight((*taps, channels, shape[-1]))
    if w.chance(0.2):
        kernel = f"{kernel}*({w.leaf(shape[-1:])})"
    result = f"conv({image}, {kernel}, padding={padding!r})"
    return f"mean(tanh({result}), axis={tuple(range(len(spare)))})" if spare else result


def gradient(w, shape, depth):
    outer = w.variable_of_grad
    if outer and (outer[0].startswith("e") or w.chance(0.6)):
        by, own = outer
    elif w.chance(0.6):
        by, own = w.read(w.random.choice(w.signals))
    elif w.chance(0.5):
        by, own = w.param(shape), shape
    else:
        by, own = w.name(f"sigmoid({w.leaf(shape)} + {w.param(shape)})", shape), shape
    w.variable_of_grad, terms = (by, own), w.random.choice([own, own, (w.axis(),)])
    nested = not outer and w.chance(0.25)
    other = gradient(w, terms, 0) if nested else w.expression(terms, max(depth, not outer))
    scalar = f"sin({w.convert(by, own, terms)} + 0.3)*({other})"
    w.variable_of_grad = outer
    return w.convert(f"grad({f'total({scalar}, axis=None)' if terms else scalar}, {by})", own, shape)


def complex_value(w, shape, depth):
    """The text of a complex tensor."""
    name = f"z{len(w.lines)}"
    kinds = ["parts", "Param", "Input", "Static", "phase"]
    if depth:
        kinds = ["state", "state", "product", "quotient", "conjugate", "exp"]
        kinds += ["matmul", "einsum"] * (len(shape) < 3) + ["shifted", "reshaped", "taken"] * bool(shape)

    def operand(shape=shape):
        return complex_value(w, shape, depth - 1)

    match kind := w.random.choice(kinds):
        case "parts":
            return f"({w.leaf(shape)} + I*tanh({w.leaf(shape)}))"
        case "phase":
            return f"exp(I*as_tensor({w.leaf(shape)}))"
        case "Param" | "Input" | "Static":
            return w.declare(kind, name, shape, "complex=True") + "[t]" * (kind == "Input")
        case "state":
            w.declare("Var", name, shape, "complex=True", f"initial={w.random.choice(['0', '0.5 - I'])}")
            pole = f"exp(-softplus({w.param(shape)}) + I*{w.param(w.narrower(shape))})"
            w.equations.append(f"Eq({name}[t], {pole}*{name}[t - {w.random.choice('112')}] + {operand()})")
            return f"{name}[t]"
        case "product":
            return f"({operand()}*{operand(w.narrower(shape))} - 2*I)"
        case "quotient":
            return f"({operand()}/(2 + exp(I*as_tensor({w.leaf(shape)}))))"
        case "conjugate":
            return f"conjugate({operand()})"
        case "exp":
            return f"exp({operand()}/8)"
        case "matmul":
            return f"matmul({w.declare('Param', name, (*shape, 'X'), 'complex=True')}, {operand(('X',))})"
        case "einsum":
            letters = "ij"[: len(shape)]
            return f'einsum("a{letters},a->{letters}", {operand(("N", *shape))}, {operand(("N",))})'
        case "shifted":
            return f"concat({w.leaf(('1', *shape[1:]))}, {operand()})[:-1]"
        case "reshaped":
            return f"reshape(transpose({operand()}), {', '.join(shape)})"
    return f"take({operand(('3', *shape[1:]))}, {index(w, shape[:1], '3', 0)})"


def real_part(w, shape, depth):
    # SymPy would reduce Abs(exp(I*v)) to the scalar 1.
    form = w.random.choice(["re({})", "im({})"] * 2 + ["Abs(as_tensor({}))", "Abs({} + 0.5)"])
    return f"as_tensor({form.format(complex_value(w, shape, depth + 1))})"


def indexed_start(w, shape):
    """An initial value, which is a Program of its own."""
    name = f"i{len(w.lines)}"
    match w.random.choice(["taken", "gradient", "complex"] + ["reversed"] * bool(shape)):
        case "taken":
            w.ranges[w.declare("Static", name, ())] = -3, 2
            return f"take({w.param(('3', *shape))}, {name})"
        case "gradient":
            weight = w.param(shape)
            return f"grad(total(sin({weight}[None]*{w.static(shape)}), axis=None), {weight})"
        case "complex":
            return f"im({w.declare('Param', name, shape, 'complex=True')}**2)"
    return f"cumsum({w.param(shape)}[::-1])"


def rearranged(w, shape, depth):
    """Each element comes from a few others, at places that the sizes decide."""
    value, size = f"as_tensor({w.expression(shape, depth)})", shape[0]
    forms = [
        f"{value}[::-1]",
        f"concat({value}, {w.leaf(shape)})[::2]",
        f"take({value}, floor(arange({size})/2))",
    ]
    return w.random.choice([*forms, f"scatter_add({value}, 2*floor(arange({size})/2), {size})"])


UNMIXING = (rearranged, rearranged, windowed, windowed, real_part, gradient)


def forms_for(shape):
    forms = [taken, taken, taken_where_valid, out_of_range, out_of_range, windowed, windowed, windowed]
    forms += [gradient, gradient, real_part, real_part, reduced_along, reduced_along]
    if shape:
        forms += [taken_along, scattered, scattered, fancy, one_hot, fixed, constant, joined_along, along]
        forms += [convolved, convolved]
    return forms + [transposed] * 2 * (len(shape) > 1)

"""Arrays that behave as CuPy's do: like NumPy's, but never mixing with them unasked."""

import operator
from types import SimpleNamespace

import numpy as np


class ndarray:
    """`device` is where it lies. What is computed from it lies on the current device, which must be that."""

    __module__ = "cupy"
    __array_ufunc__ = None
    __hash__ = None

    def __init__(self, host, device):
        self.host, self.device = host, device

    def get(self):
        self.device.copies_to_host += 1
        return self.host.copy()

    def item(self):
        return self.get().item()

    def tolist(self):
        return self.get().tolist()

    def copy(self, order="C"):
        """The one method that takes an array of another device."""
        return on_device(np.copy, self.device)(ndarray(self.host, self.device.machine.current), order)

    @property
    def data(self):
        return SimpleNamespace(ptr=self.host.ctypes.data)

    def __getattr__(self, name):
        if name.startswith("__") or name == "setflags":
            raise AttributeError(name)
        value = getattr(self.host, name)
        return on_device(value, self.device) if callable(value) else wrap(value, self.device)

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Use `.get()`.")

    def __array_function__(self, function, types, args, kwargs):
        return on_device(function, self.device)(*args, **kwargs)

    def __dlpack__(self, **options):
        return self.host.__dlpack__()

    def __dlpack_device__(self):
        return self.host.__dlpack_device__()

    def __getitem__(self, key):
        found = np.asarray(self.host[unwrap(key, strict=False)])
        if found.size and not np.may_share_memory(found, self.host):
            require_local([self, key], self.device.machine.current)
        return wrap(found, self.device)

    def __setitem__(self, key, value):
        require_local([self, key, value], self.device.machine.current)
        self.host[unwrap(key, strict=False)] = unwrap(value)

    def __len__(self):
        return len(self.host)

    def __bool__(self):
        return bool(self.get())

    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())

    def __repr__(self):
        return f"cupy.{self.host!r}"


def wrap(value, device):
    if isinstance(value, np.ndarray | np.generic):
        return ndarray(np.asarray(value), device)
    if type(value) in (list, tuple):
        return type(value)(wrap(item, device) for item in value)
    return value


def unwrap(value, strict=True):
    if isinstance(value, ndarray):
        return value.host
    if strict and isinstance(value, np.ndarray) and value.ndim:
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if type(value) in (list, tuple):
        return type(value)(unwrap(item, strict) for item in value)
    return value


def arrays_in(value):
    if type(value) in (list, tuple):
        return [array for item in value for array in arrays_in(item)]
    return [value] if isinstance(value, ndarray) else []


def require_local(values, device):
    """As between GPUs with no peer access."""
    for array in arrays_in(values):
        if array.device is not device:
            raise ValueError(
                f"The device where the array resides ({array.device.id}) is different from the current "
                f"device ({device.id})."
            )


def on_device(function, device):
    """A NumPy function for device arrays. Whatever gives a new result counts as one launch."""

    def call(*args, **kwargs):
        operands, args, current = [args, *kwargs.values()], unwrap(args), device.machine.current
        with np.errstate(all="ignore"):
            result = function(*args, **{name: unwrap(value) for name, value in kwargs.items()})
        if isinstance(result, np.ndarray | np.generic):
            if isinstance(owner := getattr(function, "__self__", None), np.ndarray):
                operands.append(ndarray(owner, device))
            viewed = [array for array in arrays_in(operands) if np.may_share_memory(array.host, result)]
            # A view of its only operand needs no kernel, and stays where that is.
            if viewed and len(arrays_in(operands)) == 1:
                return wrap(result, viewed[0].device)
            require_local(operands, current)
            if not viewed:
                current.launches.append(function.__name__)
        return wrap(result, current)

    if isinstance(function, np.ufunc):
        call.at = on_device(function.at, device)
    return call


def _method(name, reflected=False):
    function = getattr(operator, f"__{name}__")

    def method(self, *others):
        operands = (*others, self) if reflected else (self, *others)
        return on_device(function, self.device)(*operands)

    return method


for _name in ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor"]:
    setattr(ndarray, f"__{_name}__", _method(_name))
    setattr(ndarray, f"__i{_name}__", _method(f"i{_name}"))
    setattr(ndarray, f"__r{_name}__", _method(_name, reflected=True))
for _name in ["lt", "le", "eq", "ne", "ge", "gt", "neg", "abs", "invert"]:
    setattr(ndarray, f"__{_name}__", _method(_name))

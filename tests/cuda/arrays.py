"""Arrays that behave as CuPy's do: like NumPy's, but never mixing with them unasked."""

import operator
from types import SimpleNamespace

import numpy as np


class ndarray:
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
        return wrap(np.asarray(self.host[unwrap(key, strict=False)]), self.device)

    def __setitem__(self, key, value):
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


def on_device(function, device):
    """A NumPy function for device arrays. Whatever gives a new result counts as one launch."""

    def call(*args, **kwargs):
        args = unwrap(args)
        with np.errstate(all="ignore"):
            result = function(*args, **{name: unwrap(value) for name, value in kwargs.items()})
        if isinstance(result, np.ndarray | np.generic):
            given = [getattr(function, "__self__", None), *args]
            if not any(isinstance(a, np.ndarray) and np.may_share_memory(a, result) for a in given):
                device.launches.append(function.__name__)
        return wrap(result, device)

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

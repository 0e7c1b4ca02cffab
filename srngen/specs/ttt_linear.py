"""TTT-Linear, after Sun and others: the state is a model's weights, and each step is one of its training.

The model learns to give one view of the input from another, and is then asked about a third.
"""

from sympy import Eq, sqrt

from srngen import Input, Param, Recurrence, Var, dims, grad, layer_norm, mean, sigmoid, t, total

X, D = dims(X=8, D=8)
x, z, W = Input("x", X), Var("z", D), Var("W", D, D, initial=Param("W_0", D, D))
theta_K, theta_V, theta_Q = Param("theta_K", D, X), Param("theta_V", D, X), Param("theta_Q", D, X)
gain, bias, theta_lr = Param("gain", D, init=1), Param("bias", D, init=0), Param("theta_lr", X)


def model(weights, view):
    return view + gain * layer_norm(weights @ view) + bias


# The block around the layer normalises its input.
token = x[t] / sqrt(mean(x[t] ** 2) + 1e-6)
loss = total((model(W[t - 1], theta_K @ token) - theta_V @ token) ** 2)
eta = sigmoid(theta_lr @ token) / D

ttt_linear = Recurrence(
    Eq(W[t], W[t - 1] - eta * grad(loss, W[t - 1])),
    Eq(z[t], model(W[t], theta_Q @ token)),
    outputs=[z],
)

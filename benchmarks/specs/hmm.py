"""The forward algorithm in log space, for a hidden Markov model of H states with Gaussian emissions."""

from sympy import Eq, exp, log

from srngen import Input, Param, Recurrence, Var, dims, log_softmax, logsumexp, t, total

X, H = dims(X=4, H=8)
x, alpha, evidence = Input("x", X), Var("alpha", H, initial=-log(H)), Var("evidence")
A, mu, log_sigma = Param("A", H, H), Param("mu", H, X), Param("log_sigma", H, X, init=0)

emission = -total(((x[t] - mu) / exp(log_sigma)) ** 2 / 2 + log_sigma)
joint = logsumexp(alpha[t - 1][:, None] + log_softmax(A), axis=0) + emission

hmm = Recurrence(Eq(evidence[t], logsumexp(joint)), Eq(alpha[t], joint - evidence[t]), outputs=[evidence])

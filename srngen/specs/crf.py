"""Linear-chain conditional random field, after Lafferty, McCallum and Pereira: its loss, and Viterbi's path.

Summed over the steps, `loss` is -log p(tags | x). To decode, take `last` at the final step; the tag at each
earlier step t is `back[t]` of the tag after it.
"""

from sympy import Eq

from srngen import Input, Param, Recurrence, Var, amax, argmax, dims, log_softmax, logsumexp, stop_gradient, t

X, Y = dims(X=8, Y=4)
x, tags = Input("x", X), Input("tags", Y)
W, b, A, start = Param("W", Y, X), Param("b", Y), Param("A", Y, Y), Param("start", Y)
# The score of reaching each tag at the next step: by all paths, by the best, and by the tags given.
alpha, delta, given = (Var(name, Y, initial=start) for name in ("alpha", "delta", "given"))
loss, last, back = Var("loss"), Var("last"), Var("back", Y)

emission = W @ x[t] + b
every, best = alpha[t - 1] + emission, stop_gradient(delta[t - 1] + emission)
# Both are shifted at each step, so that they keep their digits over a long sequence.
onward = log_softmax(best)[:, None] + A

crf = Recurrence(
    Eq(alpha[t], logsumexp(log_softmax(every)[:, None] + A, axis=0)),
    Eq(given[t], tags[t] @ A),
    Eq(loss[t], logsumexp(every) - tags[t] @ (given[t - 1] + emission)),
    Eq(delta[t], amax(onward, axis=0)),
    Eq(back[t], argmax(onward, axis=0)),
    Eq(last[t], argmax(best)),
    outputs=[loss, last, back],
)

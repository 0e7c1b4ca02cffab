"""Many networks at once, against the same networks run one by one on the numpy backend."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, reject

import srngen
from srngen import InputError
from srngen.learn import load_weights, save_weights
from srngen.pipeline import Form
from srngen.verify.runner import Runner
from tests.support.calls import Caller, assert_close, cotangents
from tests.support.recurrences import TINY, WIDE, recurrences, seeded

NETWORKS = 3


def stacked(arrays, axes):
    """Dicts of arrays as one, with a new axis before each array's batch."""
    return {name: np.stack([each[name] for each in arrays], axes(name)) for name in arrays[0]}


def assert_ensemble_agrees(backend, example, whole_batches):
    """Each Param is a network's own, shared with a gradient for each, or shared outright."""
    spec, rng = example.spec, np.random.default_rng(example.seed)
    trial = next((example if whole_batches else replace(example, batch=1)).trials())
    kinds = {name: rng.integers(3) for name in spec.params}
    own, separate = ({name for name in kinds if kinds[name] == kind} for kind in (0, 1))
    trials = [
        trial.with_data(lambda x, n=n: np.where(x == np.round(x), x, x * (1 - n / 10)))
        for n in range(NETWORKS)
    ]
    trials = [replace(x, params=trial.params | {name: x.params[name] for name in own}) for x in trials]
    if trial.lengths is not None and whole_batches:
        trials = [
            replace(x, lengths=x.lengths.clip(0, trial.steps - n).clip(0)) for n, x in enumerate(trials)
        ]
    single = Runner(srngen.compile(spec, backend="numpy", dtype="float64"))
    outputs, states, gradients, d_states = zip(*map(single.vjp, trials), strict=True)
    if not all(
        np.isfinite(x).all() for each in outputs + states + gradients + d_states for x in each.values()
    ):
        reject()

    deep = {x.name: int(x.stacked) for x in single.net.interface.states}

    def joined(arrays, axes):
        if arrays[0] is None:
            return None
        whole = stacked(arrays, axes)
        return {
            x: y if whole_batches or x in spec.params else y.squeeze(axes(x) + 1) for x, y in whole.items()
        }

    def field(name, axes):
        return backend.put(joined([getattr(x, name) for x in trials], axes))

    def mask(name, axis):
        masks = [{name: getattr(x, name)} for x in trials]
        return None if getattr(trial, name) is None else backend.put(joined(masks, lambda _: axis)[name])

    def by_input(name):
        return int(name in spec.inputs)

    form = Form((), frozenset(own), frozenset(separate), (trial.batch,) * whole_batches)
    net = backend.compile(spec, dtype="float64").derived(form)
    engine, _ = net.backend_for()
    params = backend.put({name: x for name, x in trial.params.items() if name not in own})
    inputs = field("inputs", by_input) | {x: y for x, y in field("params", lambda _: 0).items() if x in own}
    arguments = field("state", deep.get), mask("lengths", 0), mask("resets", 1), trial.steps, NETWORKS
    call = net.interface.check(engine, params, inputs, *arguments)
    found_outputs, found_state, tape = net.forward(engine, call, None)
    given = field("cotangents", lambda _: 1), field("state_cotangents", deep.get)
    d_params, d_inputs, d_state = net.backward(engine, call, None, tape, *given)

    expected = joined(gradients, by_input)
    expected |= {x: expected[x].sum(0) for x in expected.keys() & spec.params.keys() - own - separate}
    for found, wanted in [
        (found_outputs, joined(outputs, lambda _: 1)),
        (found_state, joined(states, deep.get)),
        (d_params | d_inputs, expected),
        (d_state, joined(d_states, deep.get)),
    ]:
        assert found.keys() == wanted.keys()
        scale = max((abs(x).max() for x in wanted.values()), default=0)
        for name, array in backend.get(found).items():
            np.testing.assert_allclose(array, wanted[name], rtol=1e-7, atol=1e-9 * (1 + scale), err_msg=name)


@pytest.mark.parametrize("whole_batches", [False, True])
def test_random_recurrences(backend, exhaustive, whole_batches):
    count = (20 if backend.name == "numpy" else 1 if backend.emulated else 3) * (10 if exhaustive else 1)

    @seeded(count)
    @given(recurrences(WIDE if backend.name == "cpu" else TINY))
    def check(example):
        assert_ensemble_agrees(backend, example, whole_batches)

    check()


@pytest.mark.parametrize(("T", "B", "H"), [(3, 2, 5), (150, 11, 70)])
@pytest.mark.parametrize("repeated", [False, True])
def test_each_sequence_has_its_own_weights_and_gradients(backend, T, B, H, repeated):
    if backend.emulated and T > 3:
        pytest.skip("slow to emulate")
    names, sizes = ["W_hh", "W_ih", "b_hh"], {"H": H}
    run, single = (
        Caller(backend, "gru", sizes=sizes, per_sequence=names),
        srngen.compile("gru", sizes, "numpy", "float64"),
    )
    params, inputs = run.net.init(0, batch=B), run.draw(T, B)
    assert params["W_hh"].shape == (B, 3 * H, H) and params["b_ih"].shape == (3 * H,)
    assert not np.array_equal(*params["W_hh"][:2])
    if repeated:
        params |= {name: np.broadcast_to(params[name][0], params[name].shape) for name in names}
    found = run.differentiate(params, inputs)
    assert_close(run(params, inputs)["outputs"], found["outputs"], 1e-12)
    d_outputs, d_state = cotangents(found["outputs"], found["state"])
    shared = 0
    for b in range(B):
        own = params | {name: params[name][b] for name in names}
        outputs, _, pullback = single.vjp(own, {"x": inputs["x"][:, [b]]})
        grads = pullback({"h": d_outputs["h"][:, [b]]}, {"h": d_state["h"][[b]]})
        assert_close(found["outputs"]["h"][:, [b]], outputs["h"], 1e-10)
        assert_close({x: found["d_params"][x][b] for x in names}, {x: grads.params[x] for x in names}, 1e-10)
        shared += grads.params["b_ih"]
    assert_close(found["d_params"]["b_ih"], shared, 1e-10)
    assert list(found["d_params"]) == list(params) and list(found["d_inputs"]) == ["x"]


def test_such_a_network_is_pickled_and_its_weights_saved(tmp_path):
    net = pickle.loads(pickle.dumps(srngen.compile("elman", backend="numpy", per_sequence="U_h")))
    save_weights(tmp_path / "w", net, params := net.init(batch=4))
    assert_close(load_weights(tmp_path / "w", net), params, 0)
    params["U_h"][2, 0, 0] = np.nan
    with pytest.raises(FloatingPointError, match="sequence 2"):
        net.check_finite(params, {"x": np.ones((3, 4, 8))})


def test_mistakes_are_named():
    with pytest.raises(InputError, match="per_sequence has the unknown name 'x'"):
        srngen.compile("elman", per_sequence=["x"])
    net = srngen.compile("elman", backend="numpy", per_sequence=["U_h"])
    with pytest.raises(InputError, match="batch=B"):
        net.init()
    for U in np.ones((32, 32)), np.ones((3, 32, 32)):
        with pytest.raises(InputError, match=r"params\['U_h'\] has shape .* leading axis B"):
            net(net.init(batch=4) | {"U_h": U}, {"x": np.ones((3, 4, 8))})
    with pytest.raises(InputError, match="RTRL does not take per_sequence"):
        net.rtrl()

"""A rainfall-runoff model of four stores, in the manner of HBV. Each basin has its own parameters."""

from sympy import Eq, Min

from srngen import Input, Recurrence, Static, Var, relu, sigmoid, t

precipitation, temperature, demand = Input("precipitation"), Input("temperature"), Input("demand")
melt_rate, capacity, beta = Static("melt_rate"), Static("capacity"), Static("beta")
k_fast, k_slow, k_down = Static("k_fast"), Static("k_slow"), Static("k_down")
snow, soil, fast, slow, flow = Var("snow"), Var("soil", initial=50), Var("fast"), Var("slow"), Var("flow")

snowfall = precipitation[t] * sigmoid(-temperature[t])
melt = Min(snow[t - 1] + snowfall, melt_rate * relu(temperature[t]))
water = precipitation[t] - snowfall + melt
wetness = soil[t - 1] / capacity
recharge = water * wetness**beta

bucket = Recurrence(
    Eq(snow[t], snow[t - 1] + snowfall - melt),
    Eq(soil[t], soil[t - 1] + water - recharge - demand[t] * wetness),
    Eq(fast[t], (1 - k_fast - k_down) * fast[t - 1] + recharge),
    Eq(slow[t], (1 - k_slow) * slow[t - 1] + k_down * fast[t - 1]),
    Eq(flow[t], k_fast * fast[t] + k_slow * slow[t]),
    outputs=[flow],
)

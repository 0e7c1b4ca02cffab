"""The sentences that several messages share."""

CONDITION_AS_NUMBER = "To use a condition as a number, write Piecewise((1, condition), (0, True))."
CONSTANT_ARRAY = "A fixed array is constant(array), or a Param with init=array and trainable=False."
SYMPY_MATRIX = "SymPy's Matrix, eye, zeros and diag do not make tensors."
OWN_ARRAYS = "Use constant, eye, zeros and concat from srngen. A diagonal matrix is eye(n) * v."
TAKE_A_PART = "Take its re, im or Abs."
NOT_A_NAME = 'I is SymPy\'s imaginary unit; to give an input that name, write I = Input("I", X).'
WHOLE_AXES = "Use a plain integer, or work on whole axes: arange(n), zeros(n), total, a window x[t - K : t]."

"""The functions that formulas are made of, as C. In a template, {f} is the suffix of libm's float forms."""

from .formula import Function


def _infix(sign: str, cost: int = 1) -> Function:
    return Function(f"{{0}} {sign} {{1}}", f"{{0}} {sign} {{1}}", cost)


def wrapping(sign: str) -> Function:
    """On integers of any width. C leaves the overflow of signed ones undefined."""
    return Function(f"({{type}})((uint64_t){{0}} {sign} (uint64_t){{1}})")


def libm(name: str, vector: str | None = None, cost: int = 100) -> Function:
    """A function of one operand. Without a vector form of its own, it goes lane by lane."""
    return Function(f"{name}{{f}}({{0}})", f"{vector}({{0}})" if vector else f"v_each({name}f, {{0}})", cost)


ADD, SUB, MUL, DIV = _infix("+"), _infix("-"), _infix("*"), _infix("/", 4)
ROUNDED_MUL = Function("rounded{f}({0} * {1})", "v_rounded({0} * {1})")
"""A float product that is never contracted into a fused multiply-add."""
AND, OR, XOR = _infix("&"), _infix("|"), _infix("^")
LESS, LESS_EQUAL, GREATER, GREATER_EQUAL = _infix("<"), _infix("<="), _infix(">"), _infix(">=")
EQUAL = Function("{0} == {1}", "{0} == {1}")
NONZERO = Function("{0} != 0")
IS_NAN = Function("isnan({0}) != 0", "{0} != {0}")
NOT = Function("!{0}", "{0} == 0")
INVERT = Function("~{0}")
SELECT = Function("{0} ? {1} : {2}", "v_select({0}, {1}, {2})", 2)
SELECT_SCALAR = Function(SELECT.scalar)
CAST = Function("({type}){0}")
FLAG_TO_FLOAT = Function("{0}", "v_select({0}, v_splat(1.0f), v_zero())")

REPLACE_NAN = Function("isnan({0}) ? {1} : {0}", "v_select({0} == {0}, {0}, {1})", 2)
NEG = Function("-{0}", "-{0}")
ABS = libm("fabs", "v_abs", 1)
MAX = Function("{0} > {1} || isnan({0}) ? {0} : {1}", "v_max({0}, {1})", 3)
MIN = Function("{0} < {1} || isnan({0}) ? {0} : {1}", "v_min({0}, {1})", 3)
AT_LEAST = Function("{0} < {1} ? {1} : {0}", "v_at_least({0}, {1})")
AT_MOST = Function("{0} > {1} ? {1} : {0}", "v_at_most({0}, {1})")

SQRT = libm("sqrt", "v_sqrt", 8)
EXP = libm("exp", "v_exp", 14)
EXPM1 = libm("expm1", "v_expm1", 22)
ERF = libm("erf", "v_erf", 20)
TANH = libm("tanh", "v_tanh", 18)
LOG = libm("log", "v_log", 26)
WAVES = {"sin": libm("sin", "v_sin", 30), "cos": libm("cos", "v_cos", 30)}
FLOOR, CEIL = libm("floor", "v_floor", 4), libm("ceil", "v_ceil", 4)
ROUND = libm("rint", "v_round", 1)
ROUND_AWAY = libm("round", "v_round_away", 7)
SIGMOID = Function("1 / (1 + exp{f}(-{0}))", "v_sigmoid({0})", 18)
SOFTPLUS = Function("({0} < 0 ? 0 : {0}) + log1p{f}(exp{f}(-fabs{f}({0})))", "v_softplus({0})", 30)
GELU = Function("{0} / 2 * (1 + erf{f}({0} * ({type})0.7071067811865476))", "v_gelu({0})", 24)
POW = Function("pow{f}({0}, {1})", "v_each_pair(powf, {0}, {1})", 200)
ATAN2 = Function("atan2{f}({0}, {1})", "v_each_pair(atan2f, {0}, {1})", 200)
FMOD = Function("fmod{f}({0}, {1})")
FLOOR_MOD = Function("({type})floor_mod({0}, {1})")

INTEGER_DIV = Function("({type})integer_div({0}, {1})")
INTEGER_FLOOR_DIV = Function("({type})integer_floor_div({0}, {1})")
INTEGER_REST = Function("({type})integer_rest({0}, {1})")
INTEGER_FLOOR_MOD = Function("({type})integer_floor_mod({0}, {1})")
WRAP_INDEX = Function("{0} < 0 ? {0} + {1} : {0}")


def _integer(scalar: str, vector: str, cost: int = 1) -> Function:
    return Function(scalar, vector, cost, on_integers=True)


# These take int32, and bytes where they convert. A conversion's operand must be in range.
SAME_NUMBER = _integer("({type}){0}", "{0}", 0)
TO_FLOAT = _integer("(float){0}", "v_to_float({0})")
TRUNCATE = _integer("({type}){0}", "v_truncate({0})")
NEAREST = _integer("({type})rint{f}({0})", "v_nearest({0})")
INT_SUB = _integer("{0} - {1}", "{0} - {1}")
WRAPPING_ADD = _integer("wrapping_add({0}, {1})", "v_wrapping_add({0}, {1})")
INT_MUL = _integer("{0} * {1}", "{0} * {1}")
INT_AND = _integer("{0} & {1}", "{0} & {1}")
INT_CLAMP = _integer("clamp_int({0}, {1}, {2})", "v_clamp_int({0}, {1}, {2})", 2)
INT_BY_SIGN = _integer("{0} < 0 ? {1} : {2}", "(({0} >> 31) & {1}) | (~({0} >> 31) & {2})", 3)
HIGH_PRODUCT = _integer("high_product({0}, {1})", "v_high_product({0}, {1})", 8)
SHIFT_RIGHT = _integer("shift_right({0}, {1})", "v_shift_right({0}, {1})", 8)
NARROW_SHIFT_RIGHT = _integer("({0} + {1} + ({0} >> 31)) >> {2}", "({0} + {1} + ({0} >> 31)) >> {2}", 4)
"""SHIFT_RIGHT by 1 to 30 places, of a number within 2 ** 30, given half of the divisor too."""
WIDE_SHIFT_RIGHT = Function("({0} + {1} - ({0} < 0)) >> {2}")
INT_FLOOR_SHIFT = _integer("{0} >> {1}", "{0} >> {1}")
RESCALE_INT64_ONCE = Function("rescale_int64_once({0}, {1}, {2})")
RESCALE_INT64_TWICE = Function("rescale_int64_twice({0}, {1}, {2})")
WIDE_RESCALE = Function("wide_rescale({0}, {1}, {2})")
SCALE_IN_DOUBLE = Function("(int32_t)fmax(-1e9, fmin(1e9, round({0} * {1})))")

FROM_HALF = {
    name: Function(f"from_{name}({{0}})", f"v_from_{name}({{0}})") for name in ("float16", "bfloat16")
}
TO_HALF = {name: Function(f"to_{name}({{0}})", f"v_to_{name}({{0}})", 2) for name in FROM_HALF}

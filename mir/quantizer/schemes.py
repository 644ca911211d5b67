"""The schemes by name."""

from mir.quantizer.dynamic import quantize_dynamic
from mir.quantizer.float16 import quantize_float16
from mir.quantizer.integer import quantize_int8, quantize_int16
from mir.quantizer.job import Scheme
from mir.quantizer.weight_only import quantize_weights4, quantize_weights8

SCHEMES = {
    "int8": Scheme(quantize_int8, has_integer_activations=True, can_widen=True, needs_float32=True),
    "int16": Scheme(quantize_int16, has_integer_activations=True, needs_float32=True),
    "dynamic": Scheme(quantize_dynamic, calibrates=False, needs_float32=True),
    "weights8": Scheme(quantize_weights8, calibrates=False),
    "weights4": Scheme(quantize_weights4, can_widen=True),
    "float16": Scheme(quantize_float16),
}

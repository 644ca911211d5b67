"""The schemes by name."""

from mir.quantizer.dynamic import quantize_dynamic
from mir.quantizer.float16 import quantize_float16
from mir.quantizer.integer import quantize_int8, quantize_int16
from mir.quantizer.job import Scheme
from mir.quantizer.weight_only import quantize_weights4, quantize_weights8

SCHEMES = {
    "int8": Scheme(quantize_int8, needs_data=True, has_integer_activations=True),
    "int16": Scheme(quantize_int16, needs_data=True, has_integer_activations=True),
    "dynamic": Scheme(quantize_dynamic),
    "weights8": Scheme(quantize_weights8),
    "weights4": Scheme(quantize_weights4, can_widen=True),
    "float16": Scheme(quantize_float16),
}

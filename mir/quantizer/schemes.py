"""The schemes by name."""

from mir.quantizer.dynamic import quantize_dynamic
from mir.quantizer.integer import quantize_int8, quantize_int16
from mir.quantizer.job import Scheme

SCHEMES = {
    "int8": Scheme(quantize_int8, needs_data=True, has_integer_activations=True),
    "int16": Scheme(quantize_int16, needs_data=True, has_integer_activations=True),
    "dynamic": Scheme(quantize_dynamic),
}

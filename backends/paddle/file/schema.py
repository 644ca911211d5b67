"""The part of Paddle's framework.proto that inference needs, as protobuf message classes."""

from __future__ import annotations

from mir.core.types import DType, as_dtype
from mir.importing.protobuf_schema import message_classes

# Enums are read as their numbers.
_CLASSES = message_classes(
    {
        "Program": "blocks:Block*=1 version:Version=4",
        "Version": "number:int64=1",
        "Block": "variables:Variable*=3 ops:Op*=4",
        "Variable": "name:string=1 type:VariableType=2 persistable:bool=3",
        "VariableType": "kind:int32=1 dense:DenseTensor=3 array:DenseTensor=4",
        "DenseTensor": "tensor:Tensor=1",
        "Tensor": "dtype:int32=1 dims:int64*=2",
        "Op": "inputs:Slot*=1 outputs:Slot*=2 type:string=3 attributes:Attribute*=4",
        "Slot": "name:string=1 variables:string*=2",
        "Attribute": "name:string=1 kind:int32=2 int:int32=3 float:float=4 string:string=5 ints:int32*=6 "
        "floats:float*=7 strings:string*=8 bool:bool=10 bools:bool*=11 block:int32=12 long:int64=13 "
        "blocks:int32*=14 longs:int64*=15 doubles:double*=16 variable:string=17 variables:string*=18 "
        "double:double=19 scalar:Scalar=20 scalars:Scalar*=21",
        "Scalar": "kind:int32=1 bool:bool=2 long:int64=3 double:double=4",
    },
    {},
)
ProgramMessage, TensorMessage = _CLASSES["Program"], _CLASSES["Tensor"]

# The field that holds the value, for each `kind` of Attribute and of Scalar.
_KINDS = (
    "int float string ints floats strings bool bools block long blocks longs doubles "
    "variable variables double scalar scalars"
)
ATTRIBUTE_FIELDS = dict(enumerate(_KINDS.split()))
SCALAR_FIELDS = {1: "bool", 2: "long", 3: "double"}
DENSE_TENSOR, TENSOR_ARRAY = 7, 13

_DTYPES = {
    0: "bool",
    1: "int16",
    2: "int32",
    3: "int64",
    4: "float16",
    5: "float32",
    6: "float64",
    20: "uint8",
    21: "int8",
    22: "bfloat16",
    23: "complex64",
    24: "complex128",
    36: "uint16",
    37: "uint32",
    38: "uint64",
}


def dtype_of(code: int) -> DType | None:
    return as_dtype(_DTYPES[code]) if code in _DTYPES else None

"""Small TFLite and Circle models, written with the generated bindings."""

import zlib
from dataclasses import dataclass

import flatbuffers
import numpy as np
from circle_schema import circle

_TYPES = circle.TensorType.TensorType
NONE, RELU, RELU_N1_TO_1, RELU6, TANH = range(5)
SAME, VALID = range(2)


def table(kind, **fields):
    result = getattr(getattr(circle, kind), f"{kind}T")()
    for name, value in fields.items():
        assert hasattr(result, name), f"{kind} has no field {name}"
        setattr(result, name, value)
    return result


@dataclass(frozen=True)
class Spec:
    """A dtype with its quantization, if it has one."""

    dtype: str = "float32"
    scale: object = None
    zero_point: object = 0
    axis: int = 0

    @classmethod
    def covering(cls, dtype, low, high):
        """As a converter would quantize that range: int16 evenly about zero."""
        if dtype == "float32":
            return cls()
        if dtype == "int16":
            return cls(dtype, max(-low, high) / 32767)
        scale = (high - low) / 255
        return cls(dtype, scale, np.iinfo(dtype).min - round(low / scale))


FLOAT, INT32, INT64, BOOL = Spec(), Spec("int32"), Spec("int64"), Spec("bool")


class Subgraph:
    """Tensors are their indices."""

    def __init__(self, model):
        self.model = model
        self.random = model.random
        self.index = len(model.subgraphs)
        self.table = table("SubGraph", tensors=[], inputs=[], outputs=[], operators=[])
        self.feeds = {}

    def tensor(self, spec, shape=(), name=None, **fields):
        quantization = None
        if spec.scale is not None:
            scales = np.ravel(spec.scale).astype(np.float32)
            zero_points = np.broadcast_to(spec.zero_point, scales.shape).astype(np.int64)
            quantization = table(
                "QuantizationParameters", scale=scales, zeroPoint=zero_points, quantizedDimension=spec.axis
            )
        if any(dim < 0 for dim in shape):
            fields["shapeSignature"] = list(shape)
        fields.setdefault("type", getattr(_TYPES, spec.dtype.upper()))
        name = f"t{self.index}_{len(self.table.tensors)}" if name is None else name
        shape = [1 if dim < 0 else dim for dim in shape]
        self.table.tensors.append(
            table("Tensor", shape=shape, name=name, quantization=quantization, **fields)
        )
        return len(self.table.tensors) - 1

    def sample(self, spec, shape):
        if spec.dtype == "bool":
            return self.random.uniform(size=shape) < 0.5
        if spec.dtype.startswith("float"):
            return np.asarray(self.random.standard_normal(shape), spec.dtype)
        limits = np.iinfo(spec.dtype)
        low, high = (limits.min, limits.max) if limits.bits <= 16 else (max(limits.min, -99), 99)
        return np.asarray(self.random.randint(low, high + 1, shape), spec.dtype)

    def input(self, spec, shape, feed=None, name=None):
        """A dim of -n is dynamic, and fed with the size n."""
        index = self.tensor(spec, [max(dim, -1) for dim in shape], name)
        self.table.inputs.append(index)
        sizes = tuple(map(abs, shape))
        feed = self.sample(spec, sizes) if feed is None else np.asarray(feed, spec.dtype).reshape(sizes)
        self.feeds[self.table.tensors[index].name] = feed
        return index

    def constant(self, data, spec=None, shape=None, **fields):
        """Lists of whole numbers are int32."""
        if spec is None:
            spec = Spec(data.dtype.name) if hasattr(data, "dtype") else INT32
        data = np.asarray(data, spec.dtype)
        self.model.buffers.append(table("Buffer", data=np.frombuffer(data.tobytes(), np.uint8)))
        shape = data.shape if shape is None else shape
        return self.tensor(spec, shape, buffer=len(self.model.buffers) - 1, **fields)

    def weights(self, spec, shape, gain=1):
        data = self.sample(spec, shape)
        return self.constant(np.maximum(data, -127) if spec.dtype == "int8" else data * gain, spec)

    def op(self, op_type, inputs, results=FLOAT, options=None, intermediates=None, **fields):
        """`results` holds a Spec or a ready tensor for each result. `options` names the options table."""
        outputs = [
            self.tensor(result, [1]) if isinstance(result, Spec) else result
            for result in (results if isinstance(results, list) else [results])
        ]
        operator = table("Operator", inputs=inputs, outputs=outputs, intermediates=intermediates)
        operator.opcodeIndex = self.model.code_index(op_type)
        if options:
            union = "" if hasattr(circle.BuiltinOptions.BuiltinOptions, f"{options}Options") else "2"
            tags = getattr(getattr(circle, f"BuiltinOptions{union}"), f"BuiltinOptions{union}")
            setattr(operator, f"builtinOptions{union}Type", getattr(tags, f"{options}Options"))
            setattr(operator, f"builtinOptions{union}", table(f"{options}Options", **fields))
        self.table.operators.append(operator)
        return outputs if isinstance(results, list) else outputs[0]

    def output(self, tensors):
        self.table.outputs += list(tensors) if isinstance(tensors, list | tuple) else [tensors]
        return self.index


class Model:
    def __init__(self, seed=""):
        self.random = np.random.RandomState(zlib.crc32(seed.encode()))  # whose streams never change
        self.buffers = [table("Buffer")]
        self.subgraphs = []
        self.signatures = []
        self.op_types = []
        self.main = self.subgraph()

    def subgraph(self):
        self.subgraphs.append(Subgraph(self))
        return self.subgraphs[-1]

    def code_index(self, op_type):
        if op_type not in self.op_types:
            self.op_types.append(op_type)
        return self.op_types.index(op_type)

    def to_bytes(self, identifier=b"TFL3"):
        codes = []
        for op_type in self.op_types:
            number = getattr(circle.BuiltinOperator.BuiltinOperator, op_type, 32)
            custom = op_type if number == 32 else None
            # Old Circle files leave the wide field at 0.
            wide, narrow = max(number, 0), min(number, 127)
            codes.append(
                table("OperatorCode", builtinCode=wide, deprecatedBuiltinCode=narrow, customCode=custom)
            )
            codes[-1].version = 2 if op_type == "BROADCAST_TO" else 1  # it never had a first version
        subgraphs = [subgraph.table for subgraph in self.subgraphs]
        root = table("Model", version=3, operatorCodes=codes, subgraphs=subgraphs, buffers=self.buffers)
        root.signatureDefs = self.signatures
        builder = flatbuffers.Builder()
        builder.Finish(root.Pack(builder), file_identifier=identifier)
        return bytes(builder.Output())

    def save(self, folder, suffix=".tflite"):
        path = folder / f"model{suffix}"
        path.write_bytes(self.to_bytes(b"CIR0" if suffix == ".circle" else b"TFL3"))
        return path

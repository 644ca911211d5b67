"""Operators that move elements or work with sizes."""

import numpy as np
from flatbuffers import flexbuffers

from .cases import case
from .cases_arithmetic import ALL, spread
from .models import BOOL, FLOAT, INT32, INT64, Spec, table

SOME = ["float32", "int8"]


@case(dtype=SOME)
def views(g, dtype):
    spec = spread(g, dtype, 3)
    x = g.input(spec, (2, 1, 6, 1))
    return [
        g.op("RESHAPE", [x, g.constant([-1, 4])], spec),
        g.op("RESHAPE", [x], spread(g, dtype, 5), "Reshape", newShape=[3, -1]),
        g.op("SQUEEZE", [x], spec, "Squeeze"),
        g.op("SQUEEZE", [x], spec, "Squeeze", squeezeDims=[-1, 3]),
        g.op("EXPAND_DIMS", [x, g.constant(-2)], spec),
        g.op("TRANSPOSE", [x, g.constant([2, 0, -1, 1])], spec),
        g.op("TILE", [x, g.constant([1, 2, 1, 3])], spec),
        g.op("BROADCAST_TO", [x, g.constant([3, 2, 2, 6, 2])], spec),
        g.op("REVERSE_V2", [x, g.constant([2])], spec),
    ]


@case(dtype=ALL)
def joining(g, dtype):
    spec = spread(g, dtype, 3)
    a, b = g.input(spec, (-2, 6, 3)), g.input(spec, (-2, 6, 3))
    other = g.input(spread(g, dtype, 4) if dtype == "uint8" else spec, (-2, 50, 3))
    return [
        g.op("CONCATENATION", [a, other, b], spec, "Concatenation", axis=-2),
        g.op("PACK", [a, b], spec, "Pack", valuesCount=2, axis=-1),
        *g.op("UNPACK", [a], [spec] * 3, "Unpack", num=3, axis=-1),
        *g.op("SPLIT", [g.constant(1), a], [spec] * 2, "Split", numSplits=2),
        *g.op("SPLIT_V", [a, g.constant([1, -1, 2]), g.constant(-2)], [spec] * 3, "SplitV", numSplits=3),
    ]


@case(dtype=ALL)
def padding(g, dtype):
    spec = spread(g, dtype, 3)
    x, counts = g.input(spec, (2, 4, 5, 3)), g.constant([[0, 1], [2, 1], [0, 3], [1, 0]])
    return [
        g.op("PAD", [x, counts], spec),
        g.op("PADV2", [x, counts, g.weights(spec, (1,))], spec),
        *(g.op("MIRROR_PAD", [x, counts], spec, "MirrorPad", mode=mode) for mode in (0, 1)),
    ]


@case(dtype=SOME)
def blocks(g, dtype):
    spec = spread(g, dtype, 3)
    x, sizes = g.input(spec, (-2, -5, -8, 4)), g.constant([2, 3])
    batched = g.op("SPACE_TO_BATCH_ND", [x, sizes, g.constant([[1, 2], [0, 1]])], spec)
    signal = g.op(
        "SPACE_TO_BATCH_ND", [g.input(spec, (2, 6, 3)), g.constant([3]), g.constant([[0, 0]])], spec
    )
    wide = g.op("DEPTH_TO_SPACE", [g.input(spec, (2, 3, 2, 12))], spec, "DepthToSpace", blockSize=2)
    return [
        g.op("BATCH_TO_SPACE_ND", [batched, sizes, g.constant([[2, 1], [1, 0]])], spec),
        g.op("BATCH_TO_SPACE_ND", [signal, g.constant([2]), g.constant([[1, 0]])], spec),
        g.op("SPACE_TO_DEPTH", [wide], spec, "SpaceToDepth", blockSize=2),
    ]


_SLICES = {
    "plain": ([1, -3, 0], [9, -1, 5], [1, 1, 2], {}),
    "backward": ([2, 3, -1], [-9, 0, 0], [-1, -2, -1], {"endMask": 4}),
    "masked": ([1, 1, 1], [2, 2, 2], [1, -1, 1], {"beginMask": 3, "endMask": 6}),
    "shrunk": ([-1, 1, 2], [0, 3, 3], [1, 1, 1], {"shrinkAxisMask": 5}),
    "short": ([1], [3], [1], {}),
    "ellipsis": (
        [0, 0, 1, 0],
        [0, 0, 2, 0],
        [1] * 4,
        {"newAxisMask": 9, "ellipsisMask": 2, "shrinkAxisMask": 4},
    ),
    "offset": ([1, 1, 2], [1, 2, 3], [1, 1, 1], {"offset": True}),
}


@case(kind=_SLICES, dynamic=[False, True])
def strided_slice(g, kind, dynamic):
    *bounds, steps, options = _SLICES[kind]
    x = g.input(FLOAT, (-3, -4, -5) if dynamic else (3, 4, 5))
    dynamic &= kind != "offset"  # which LiteRT takes only with constant bounds
    bounds = [g.input(INT32, (len(each),), each) if dynamic else g.constant(each) for each in bounds]
    return g.op("STRIDED_SLICE", [x, *bounds, g.constant(steps)], FLOAT, "StridedSlice", **options)


@case(dynamic=[False, True])
def slice(g, dynamic):
    bounds = [
        g.input(INT32, (3,), each) if dynamic else g.constant(each) for each in ([1, 0, 2], [-1, -1, 2])
    ]
    return g.op("SLICE", [g.input(FLOAT, (3, -4, 5)), *bounds], g.tensor(FLOAT, (2, -1, 2)))


@case(dtype=SOME)
def gathering(g, dtype):
    spec = spread(g, dtype, 3)
    x, indices = g.input(spec, (2, 4, 5)), g.input(INT32, (2, 3, 2), g.random.randint(0, 2, 12))
    condition = g.input(BOOL, (2,), [True, False])
    return [
        g.op("GATHER", [x, indices], spec, "Gather", axis=-1),
        g.op("GATHER", [x, indices], spec, "Gather", axis=2, batchDims=1),
        g.op("GATHER_ND", [x, indices], spec),
        g.op("SELECT", [condition, x, g.input(spec, (2, 4, 5))], spec),
        g.op("SELECT_V2", [g.input(BOOL, (5,)), x, g.input(spec, (4, 1))], spec),
        g.op("DYNAMIC_UPDATE_SLICE", [x, g.input(spec, (1, 2, 3)), g.input(INT32, (3,), [1, -1, 4])], spec),
    ]


@case(table_type=["float", "tensor", "row"])
def embedding_lookup(g, table_type):
    spec = {"float": FLOAT, "tensor": Spec("int8", 0.1), "row": Spec("int8", np.arange(1, 6) / 7)}[table_type]
    return g.op("EMBEDDING_LOOKUP", [g.input(INT32, (4,), [4, 0, 2, 4]), g.weights(spec, (5, 3))])


@case()
def scattering(g):
    x, places = g.input(FLOAT, (4, 3)), g.input(INT32, (4, 1), [2, 0, 2, 4])
    ids, zero = g.input(INT32, (4,), [2, -1, 0, 2]), g.constant(np.float32(0.5))
    segments = ("SUM", "PROD", "MAX", "MIN")
    return [
        g.op("SCATTER_ND", [places, x, g.constant([5, 3])]),
        g.op(
            "SPARSE_TO_DENSE", [g.constant([[0, 1], [2, 0]]), g.constant([3, 2]), g.input(FLOAT, (2,)), zero]
        ),
        g.op("SEGMENT_SUM", [x, g.input(INT32, (4,), [0, 0, 1, 2])]),
        *(g.op(f"UNSORTED_SEGMENT_{kind}", [x, ids, g.constant([4])]) for kind in segments),
        *(
            g.op("ONE_HOT", [ids, g.constant(3), zero, g.weights(FLOAT, ())], FLOAT, "OneHot", axis=a)
            for a in (0, -1)
        ),
        g.op("MATRIX_DIAG", [x]),
        g.op("MATRIX_SET_DIAG", [x, g.input(FLOAT, (3,))]),
        g.op("REVERSE_SEQUENCE", [x, g.input(INT32, (3,), [4, 1, 3])], FLOAT, "ReverseSequence", batchDim=1),
    ]


@case()
def sizes(g):
    x = g.input(FLOAT, (-2, -3, 4))
    shape = g.op("SHAPE", [x], INT32, "Shape", outType=2)
    bounds = [g.constant([number]) for number in (1, 2, 1)]
    rows = g.op("STRIDED_SLICE", [shape, *bounds], INT32, "StridedSlice", shrinkAxisMask=1)
    target = g.op("PACK", [rows, g.constant(-1)], INT32, "Pack", valuesCount=2)
    return [
        g.op("RESHAPE", [x, target]),
        g.op("RANK", [x], INT32),
        g.op("FILL", [shape, g.constant(np.float32(2.5))]),
        g.op("ZEROS_LIKE", [x]),
        g.op("RANGE", [g.constant(9), rows, g.constant(-2)], INT32),
        g.op("BROADCAST_ARGS", [shape, g.constant([5, 1, 1, 4])], INT32),
    ]


@case()
def sizes_from_data(g):
    x = g.input(FLOAT, (9,), [3, 1, 3, 0, -2, 1, 0, 7, 2])
    return [
        g.op("WHERE", [g.input(BOOL, (3, 4))], INT64),
        *g.op("UNIQUE", [x], [FLOAT, INT32], "Unique"),
        g.op("BUCKETIZE", [x], INT32, "Bucketize", boundaries=[0.0, 1.5, 3.0]),
    ]


@case(version=[4, 5])
def non_max_suppression(g, version):
    """The first two boxes overlap by exactly the threshold."""
    corners = [[0, 0, 2, 2], [0, 0, 2, 1], [5, 5, 6, 6], [0, 1, 2, 4], [8, 8, 9, 9]]
    inputs = [g.input(FLOAT, (5, 4), corners), g.input(FLOAT, (5,), [0.9, 0.8, 0.3, 0.7, 0.1]), g.constant(4)]
    inputs += [g.constant(np.float32(number)) for number in (0.5, 0.2, 0)[: version - 2]]
    return g.op(
        f"NON_MAX_SUPPRESSION_V{version}", inputs, [INT32, FLOAT, INT32] if version == 5 else [INT32] * 2
    )


@case(dtype=["float32", "uint8"], mode=["fast", "regular", "padded"], background=[0, 1])
def detection_postprocess(g, dtype, mode, background):
    """LiteRT leaves the spare rows of the fast mode unset, so that one has none. uint8 scores often tie."""
    offsets, scores, sizes = (Spec.covering(dtype, *each) for each in ((-3, 3), (0, 255 / 256), (0, 1)))
    anchors = g.random.uniform(0.2, 0.6, (60, 4)) / (sizes.scale or 1)
    inputs = [
        g.input(offsets, (1, 60, 4)),
        g.input(scores, (1, 60, 3 + background)),
        g.constant(anchors, sizes),
    ]
    outputs = g.op("TFLite_Detection_PostProcess", inputs, [FLOAT] * 4)
    options = {"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0, "num_classes": 3}
    options |= {"max_detections": 40 if mode == "padded" else 6, "max_classes_per_detection": 1}
    options |= {"nms_score_threshold": 0.5, "nms_iou_threshold": 0.4}
    options |= {} if mode == "fast" else {"use_regular_nms": True, "detections_per_class": 9}
    g.table.operators[-1].customOptions = np.frombuffer(flexbuffers.Dumps(options), np.uint8)
    return outputs


@case(rows=[1, 4])
def spectrum(g, rows):
    complex64 = Spec("complex64")
    bins = g.op("RFFT2D", [g.input(FLOAT, (2, min(rows, 3), 13)), g.constant([rows, 16])], complex64)
    flat = g.op("RESHAPE", [bins, g.constant([2, -1])], complex64)
    return [g.op(op, [flat]) for op in ("REAL", "IMAG", "COMPLEX_ABS")]


@case(blocked=[False, True])
def sparse_weights(g, blocked):
    def vector(values):
        return table("Int32Vector", values=values)

    def dense(size):
        return table("DimensionMetadata", denseSize=size)

    segments, indices = vector([0, 2, 2, 3]), vector([0, 3, 1])
    compressed = table("DimensionMetadata", format=1, arraySegmentsType=1, arrayIndicesType=1)
    compressed.arraySegments, compressed.arrayIndices = segments, indices
    sparsity = table("SparsityParameters", traversalOrder=[0, 1], dimMetadata=[dense(3), compressed])
    if blocked:
        sparsity.traversalOrder, sparsity.blockMap = [0, 1, 2, 3], [0, 1]
        sparsity.dimMetadata += [dense(2), dense(3)]
    shape = (6, 12) if blocked else (3, 4)
    stored = g.constant(g.sample(FLOAT, (18 if blocked else 3,)), shape=shape, sparsity=sparsity)
    return g.op("ADD", [g.op("DENSIFY", [stored]), g.input(FLOAT, shape)])

"""Each legacy op as a call of its PIR counterpart.

A signature lists PIR's operands, then its results. A word names one of the op's slots, with `[]` where it
holds a list, or an attribute. Of `A|B` the first that the op has counts. `-` is always absent.
"""

from __future__ import annotations

from typing import Any, NamedTuple


class Signature(NamedTuple):
    op_type: str
    operands: str = "X"
    results: str = "Out"
    renamed: dict[str, str] | None = None
    """Legacy attribute name -> PIR's."""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


def _alike(names: str, *rest: Any) -> dict[str, Signature]:
    return {name: Signature(name, *rest) for name in names.split()}


_KEEP_DIM = {"keep_dim": "keepdim"}
_BOUNDS = "StartsTensor|StartsTensorList[]|starts EndsTensor|EndsTensorList[]|ends"
_SHAPE = "ShapeTensor|ShapeTensorList[]|shape"
_RESIZED = "X OutSize SizeTensor[] Scale"
_ELEMENTWISE = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "div": "divide",
    "max": "maximum",
    "min": "minimum",
    "fmax": "fmax",
    "fmin": "fmin",
    "mod": "remainder",
    "floordiv": "floor_divide",
    "pow": "elementwise_pow",
}
_INTERPOLATIONS = ("nearest", "linear", "bilinear", "trilinear", "bicubic")

SIGNATURES: dict[str, Signature] = {
    **_alike(
        "abs acos acosh asin asinh assign atan atanh bitwise_not ceil celu channel_shuffle cos cosh "
        "cumprod elu erf exp expm1 flip floor gelu log log10 log1p log2 log_softmax logical_not logsigmoid "
        "logsumexp maxout mish p_norm pixel_shuffle pixel_unshuffle reciprocal relu relu6 round rsqrt selu "
        "share_data sigmoid sign silu sin sinh softmax softplus softsign sqrt square stanh swish tan tanh "
        "tanh_shrink thresholded_relu increment norm tril_triu"
    ),
    **_alike(
        "equal not_equal less_than less_equal greater_than greater_equal logical_and logical_or logical_xor "
        "bitwise_and bitwise_or bitwise_xor bmm dot",
        "X Y",
    ),
    **_alike("gather_nd index_select index_sample", "X Index", "Out", {"dim": "axis"}),
    **_alike("conv2d conv3d depthwise_conv2d", "Input Filter", "Output"),
    **_alike(
        "conv2d_transpose conv3d_transpose depthwise_conv2d_transpose", "Input Filter output_size", "Output"
    ),
    **_alike("batch_norm sync_batch_norm", "X Mean Variance Scale Bias", "Y", {"data_layout": "data_format"}),
    **_alike("layer_norm group_norm instance_norm", "X Scale Bias", "Y", {"data_layout": "data_format"}),
    **_alike("max_pool2d_with_index max_pool3d_with_index", "X", "Out Mask", {"ksize": "kernel_size"}),
    **{f"elementwise_{old}": Signature(new, "X Y") for old, new in _ELEMENTWISE.items()},
    **{
        f"reduce_{name}": Signature(name, "X dim", "Out", {**_KEEP_DIM, "out_dtype": "dtype"})
        for name in ("sum", "mean", "prod", "max", "min", "amax", "amin", "all", "any")
    },
    **{f"{name}_interp_v2": Signature(f"{name}_interp", _RESIZED, "Out") for name in _INTERPOLATIONS},
    **{f"{name}_interp": Signature(f"{name}_interp", _RESIZED, "Out") for name in _INTERPOLATIONS},
    **{f"{name}_v2": Signature(name) for name in ("isnan", "isinf", "isfinite")},
    **_alike("angle as_complex as_real conj fft_c2c fft_c2r fft_r2c frame imag lgamma real"),
    **_alike("diag_embed diagonal trace", "Input"),
    **_alike("unpool unpool3d", "X Indices output_size"),
    "addmm": Signature("addmm", "Input X Y", "Out", {"Alpha": "alpha", "Beta": "beta"}),
    "affine_channel": Signature("affine_channel", "X Scale Bias"),
    "affine_grid": Signature("affine_grid", "Theta OutputShape|output_shape", "Output"),
    "arg_max": Signature("argmax", "X axis"),
    "arg_min": Signature("argmin", "X axis"),
    "argsort": Signature("argsort", "X", "Out Indices"),
    "assign_value": Signature("assign_value", ""),
    "atan2": Signature("atan2", "X1 X2"),
    "box_coder": Signature("box_coder", "PriorBox PriorBoxVar TargetBox", "OutputBox"),
    "brelu": Signature("hardtanh"),
    "broadcast_tensors": Signature("broadcast_tensors", "X[]", "Out[]"),
    "cast": Signature("cast", "X", "Out", {"out_dtype": "dtype"}),
    "clip": Signature("clip", "X Min|min Max|max"),
    "complex": Signature("complex", "X Y"),
    "concat": Signature("concat", "X[] AxisTensor|axis"),
    "crop_tensor": Signature("crop", "X ShapeTensor[]|Shape|shape OffsetsTensor[]|Offsets|offsets"),
    "cross": Signature("cross", "X Y", "Out", {"dim": "axis"}),
    "cumsum": Signature("cumsum", "X axis"),
    "deformable_conv": Signature("deformable_conv", "Input Offset Filter Mask", "Output"),
    "deformable_conv_v1": Signature("deformable_conv", "Input Offset Filter", "Output"),
    "determinant": Signature("det", "Input"),
    "diag_v2": Signature("diag"),
    "dropout": Signature("dropout", "X Seed dropout_prob", "Out", {"dropout_implementation": "mode"}),
    "einsum": Signature("einsum", "Operands[]"),
    "empty": Signature("empty", _SHAPE),
    "expand": Signature("tile", "X ExpandTimes|expand_times_tensor[]|expand_times"),
    "expand_as_v2": Signature("expand_as", "X Y"),
    "expand_v2": Signature("expand", "X Shape|expand_shapes_tensor[]|shape"),
    "eye": Signature("eye", "num_rows num_columns"),
    "fill_any_like": Signature("full_like", "X value"),
    "fill_constant": Signature("full_with_tensor", f"ValueTensor|value {_SHAPE}"),
    "fill_constant_batch_size_like": Signature("full_batch_size_like", "Input"),
    "fill_zeros_like": Signature("full_like"),
    "flatten2": Signature("flatten2"),
    "flatten_contiguous_range": Signature("flatten"),
    "fold": Signature("fold", "X", "Y"),
    "frobenius_norm": Signature("frobenius_norm", "X dim"),
    "gather": Signature("gather", "X Index Axis|axis"),
    "gaussian_random": Signature("gaussian", _SHAPE),
    "grid_sampler": Signature("grid_sample", "X Grid", "Output"),
    "hard_shrink": Signature("hardshrink"),
    "hard_sigmoid": Signature("hardsigmoid"),
    "hard_swish": Signature("hardswish"),
    "index_add": Signature("index_add", "X Index AddValue"),
    "index_put": Signature("index_put", "x indices[] value", "out"),
    "inverse": Signature("inverse", "Input", "Output"),
    "leaky_relu": Signature("leaky_relu", "X", "Out", {"alpha": "negative_slope"}),
    "lerp": Signature("lerp", "X Y Weight"),
    "linspace": Signature("linspace", "Start Stop Num"),
    "lod_array_length": Signature("array_length"),
    "logit": Signature("logit"),
    "lookup_table": Signature("lookup_table", "Ids W", "Out", {"is_sparse": "sparse"}),
    "lookup_table_v2": Signature("embedding", "Ids W", "Out", {"is_sparse": "sparse"}),
    "lrn": Signature("lrn"),
    "masked_fill": Signature("masked_fill", "x mask value", "out"),
    "masked_select": Signature("masked_select", "X Mask", "Y"),
    "matmul": Signature("matmul", "X Y", "Out", {"transpose_X": "transpose_x", "transpose_Y": "transpose_y"}),
    "matmul_v2": Signature("matmul", "X Y", "Out", {"trans_x": "transpose_x", "trans_y": "transpose_y"}),
    "matrix_nms": Signature("matrix_nms", "BBoxes Scores", "Out Index RoisNum"),
    "mean": Signature("mean"),
    "meshgrid": Signature("meshgrid", "X[]", "Out[]"),
    "mul": Signature("matmul_with_flatten", "X Y"),
    "multiclass_nms3": Signature("multiclass_nms3", "BBoxes Scores RoisNum", "Out Index NmsRoisNum"),
    "mv": Signature("mv", "X Vec"),
    "nms": Signature("nms", "Boxes", "KeepBoxesIdxs", {"iou_threshold": "threshold"}),
    "one_hot_v2": Signature("one_hot", "X depth_tensor|depth"),
    "pad": Signature("pad", "X pad_value"),
    "pad2d": Signature("pad2d", "X Paddings|paddings"),
    "pad3d": Signature("pad3d", "X Paddings|paddings", "Out", {"value": "pad_value"}),
    "pool2d": Signature("pool2d", "X ksize"),
    "pool3d": Signature("pool3d", "X ksize"),
    "pow": Signature("pow", "X FactorTensor|factor"),
    "prelu": Signature("prelu", "X Alpha"),
    "prior_box": Signature("prior_box", "Input Image", "Boxes Variances"),
    "put_along_axis": Signature(
        "put_along_axis",
        "Input Index Value",
        "Result",
        {"Axis": "axis", "Reduce": "reduce", "Include_self": "include_self"},
    ),
    "range": Signature("arange", "Start End Step"),
    "read_from_array": Signature("array_read", "X I"),
    "repeat_interleave": Signature("repeat_interleave", "X", "Out", {"Repeats": "repeats", "dim": "axis"}),
    "reshape2": Signature("reshape", "X ShapeTensor[]|Shape|shape"),
    "rnn": Signature("rnn", "Input PreState[] WeightList[] SequenceLength", "Out - State[]"),
    "roi_align": Signature("roi_align", "X ROIs RoisNum"),
    "roi_pool": Signature("roi_pool", "X ROIs RoisNum"),
    "roll": Signature("roll", "X ShiftsTensor|shifts"),
    "rrelu": Signature("rrelu"),
    "scale": Signature("scale", "X ScaleTensor|scale"),
    "scatter": Signature("scatter", "X Ids Updates"),
    "scatter_nd_add": Signature("scatter_nd_add", "X Index Updates"),
    "searchsorted": Signature("searchsorted", "SortedSequence Values"),
    "sequence_mask": Signature("sequence_mask", "X MaxLenTensor|maxlen", "Y"),
    "set_value": Signature(
        "set_value_with_tensor",
        "Input ValueTensor StartsTensorList[]|starts EndsTensorList[]|ends StepsTensorList[]|steps",
    ),
    "shape": Signature("shape", "Input"),
    "shuffle_channel": Signature("channel_shuffle", "X", "Out", {"group": "groups"}),
    "size": Signature("numel", "Input"),
    "slice": Signature("slice", f"Input {_BOUNDS}"),
    "softshrink": Signature("softshrink", "X", "Out", {"lambda": "threshold"}),
    "split": Signature("split", "X SectionsTensorList[]|sections AxisTensor|axis", "Out[]"),
    "squeeze2": Signature("squeeze", "X axes"),
    "stack": Signature("stack", "X[]", "Y"),
    "strided_slice": Signature("strided_slice", f"Input {_BOUNDS} StridesTensor|StridesTensorList[]|strides"),
    "sum": Signature("add_n", "X[]"),
    "take_along_axis": Signature("take_along_axis", "Input Index", "Result", {"Axis": "axis"}),
    "temporal_shift": Signature("temporal_shift"),
    "tensor_array_to_tensor": Signature("array_to_tensor"),
    "tile": Signature("tile", "X RepeatTimes|repeat_times_tensor[]|repeat_times"),
    "top_k": Signature("topk", "X K|k", "Out Indices"),
    "top_k_v2": Signature("topk", "X K|k", "Out Indices"),
    "transpose2": Signature("transpose", "X", "Out", {"axis": "perm"}),
    "trunc": Signature("trunc"),
    "unbind": Signature("unbind", "X", "Out[]"),
    "unfold": Signature("unfold", "X", "Y"),
    "uniform_random": Signature("uniform", f"{_SHAPE} min max"),
    "unique": Signature("unique", "X", "Out Indices Index Counts"),
    "unsqueeze2": Signature("unsqueeze", "X AxesTensor|AxesTensorList[]|axes"),
    "unstack": Signature("unstack", "X", "Y[]"),
    "where": Signature("where", "Condition X Y"),
    "where_index": Signature("nonzero", "Condition"),
    "write_to_array": Signature("array_write", "Array X I"),
    "yolo_box": Signature("yolo_box", "X ImgSize", "Boxes Scores"),
}

# Hints to one of Paddle's engines, and what only training reads.
HINTS = _names(
    "op_role op_role_var op_namescope op_callstack op_device struct_name with_quant_attr use_mkldnn "
    "use_onednn use_cudnn mkldnn_data_type onednn_data_type use_quantizer force_fp32_output force_cpu "
    "place_type use_addto workspace_size_MB exhaustive_search fuse_alpha fuse_beta fuse_brelu_threshold "
    "Scale_in Scale_in_eltwise Scale_out Scale_weights Scale_x Scale_y scale_x scale_y scale_out "
    "x_data_format y_data_format in_dtype is_distributed remote_prefetch trainer_id slot "
    "height_sections epmap table_names grad_inplace out_threshold skip_quant is_test inplace"
)
# Attributes that an op carries without reading them.
UNREAD = {
    "softmax": ("data_format",),
    "transpose2": ("data_format",),
    "gather": ("overwrite",),
    "expand_v2": ("out_dtype",),
    "softplus": ("fuse_activation_alpha", "fuse_activation_beta", "fuse_activation_scale"),
    "frobenius_norm": ("out_dtype",),
    "uniform_random": ("diag_val", "diag_step"),
}
# What Paddle's own optimiser fuses into an op. Each does nothing while it is false, zero or empty.
FUSIONS = _names(
    "fuse_activation fuse_brelu fuse_relu fuse_with_relu fuse_residual_connection "
    "fuse_relu_before_depthwise_conv fused_reshape_X fused_reshape_Y fused_reshape_Out "
    "fused_transpose_X fused_transpose_Y fused_transpose_Out diag_num fuse_activation_type"
)

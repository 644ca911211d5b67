"""The parts of Caffe's protobuf messages that inference needs, and those of its common forks."""

from __future__ import annotations

from mir.importing.protobuf_schema import message_classes

_BLOB_SHAPE = "dim:int64*=1"

# Of a .caffemodel only the blobs are read. Their numbers are packed, so they can be taken as bytes.
StoredNet = message_classes(
    {
        "Net": "layers:V1Layer*=2 layer:Layer*=100",
        "Layer": "name:string=1 blobs:Blob*=7",
        "V1Layer": "name:string=4 blobs:Blob*=6",
        "Blob": "num:int32=1 channels:int32=2 height:int32=3 width:int32=4 data:bytes*=5 shape:BlobShape=7 "
        "double_data:bytes*=8 raw_data_type:int32=10 raw_data:bytes=12",
        "BlobShape": _BLOB_SHAPE,
    },
    {},
)["Net"]

V1_TYPES = {
    "ACCURACY": "Accuracy",
    "BNLL": "BNLL",
    "CONCAT": "Concat",
    "CONVOLUTION": "Convolution",
    "DATA": "Data",
    "DROPOUT": "Dropout",
    "EUCLIDEAN_LOSS": "EuclideanLoss",
    "FLATTEN": "Flatten",
    "HDF5_DATA": "HDF5Data",
    "HDF5_OUTPUT": "HDF5Output",
    "IM2COL": "Im2col",
    "IMAGE_DATA": "ImageData",
    "INFOGAIN_LOSS": "InfogainLoss",
    "INNER_PRODUCT": "InnerProduct",
    "LRN": "LRN",
    "MULTINOMIAL_LOGISTIC_LOSS": "MultinomialLogisticLoss",
    "POOLING": "Pooling",
    "RELU": "ReLU",
    "SIGMOID": "Sigmoid",
    "SOFTMAX": "Softmax",
    "SOFTMAX_LOSS": "SoftmaxWithLoss",
    "SPLIT": "Split",
    "TANH": "TanH",
    "WINDOW_DATA": "WindowData",
    "ELTWISE": "Eltwise",
    "POWER": "Power",
    "SIGMOID_CROSS_ENTROPY_LOSS": "SigmoidCrossEntropyLoss",
    "HINGE_LOSS": "HingeLoss",
    "MEMORY_DATA": "MemoryData",
    "ARGMAX": "ArgMax",
    "THRESHOLD": "Threshold",
    "DUMMY_DATA": "DummyData",
    "SLICE": "Slice",
    "MVN": "MVN",
    "ABSVAL": "AbsVal",
    "SILENCE": "Silence",
    "CONTRASTIVE_LOSS": "ContrastiveLoss",
    "EXP": "Exp",
    "DECONVOLUTION": "Deconvolution",
}
"""In the order of their numbers, from 1."""

_PLANAR = "kernel_h:uint32 kernel_w:uint32 stride_h:uint32 stride_w:uint32 pad_h:uint32 pad_w:uint32"
_LEARNED = "num_output:uint32 bias_term:bool"
_EXPONENTIAL = "base:float scale:float shift:float"

# The fields of each `NAME_param` block.
_PARAMETERS = {
    "argmax": "out_max_val:bool top_k:uint32 axis:int32",
    "batch_norm": "use_global_stats:bool moving_average_fraction:float eps:float scale_bias:bool",
    "bias": "axis:int32 num_axes:int32",
    "clip": "min:float max:float",
    "concat": "axis:int32 concat_dim:uint32",
    "convolution": f"{_LEARNED} {_PLANAR} kernel_size:uint32* stride:uint32* pad:uint32* dilation:uint32* "
    "group:uint32 axis:int32 force_nd_im2col:bool",
    "crop": "axis:int32 offset:uint32*",
    "detection_output": "num_classes:uint32 share_location:bool background_label_id:int32 keep_top_k:int32 "
    "nms_param:Suppression code_type:BoxCode variance_encoded_in_target:bool confidence_threshold:float "
    "clip:bool visualize:bool visualize_threshold:float save_file:string",
    "dummy_data": "shape:BlobShape* num:uint32* channels:uint32* height:uint32* width:uint32*",
    "dropout": "dropout_ratio:float scale_train:bool",
    "eltwise": "operation:EltwiseOperation coeff:float* stable_prod_grad:bool",
    "elu": "alpha:float",
    "embed": f"{_LEARNED} input_dim:uint32",
    "exp": _EXPONENTIAL,
    "flatten": "axis:int32 end_axis:int32",
    "inner_product": f"{_LEARNED} axis:int32 transpose:bool",
    "input": "shape:BlobShape*",
    "interp": "height:int32 width:int32 zoom_factor:int32 shrink_factor:int32 pad_beg:int32 pad_end:int32",
    "log": _EXPONENTIAL,
    "lrn": "local_size:uint32 alpha:float beta:float k:float norm_region:NormRegion",
    "memory_data": "batch_size:uint32 channels:uint32 height:uint32 width:uint32",
    "mvn": "normalize_variance:bool across_channels:bool eps:float",
    "norm": "across_spatial:bool channel_shared:bool eps:float",
    "parameter": "shape:BlobShape",
    "permute": "order:uint32*",
    "pooling": f"{_PLANAR} pool:PoolMethod kernel_size:uint32 stride:uint32 pad:uint32 global_pooling:bool "
    "round_mode:RoundMode ceil_mode:bool",
    "power": "power:float scale:float shift:float",
    "prelu": "channel_shared:bool",
    "prior_box": "min_size:float* max_size:float* aspect_ratio:float* flip:bool clip:bool variance:float* "
    "img_size:uint32 img_h:uint32 img_w:uint32 step:float step_h:float step_w:float offset:float",
    "recurrent": "num_output:uint32 expose_hidden:bool debug_info:bool",
    "reduction": "operation:ReductionOperation axis:int32 coeff:float",
    "relu": "negative_slope:float",
    "reshape": "shape:BlobShape axis:int32 num_axes:int32",
    "roi_pooling": "pooled_h:uint32 pooled_w:uint32 spatial_scale:float",
    "scale": "axis:int32 num_axes:int32 bias_term:bool",
    "shuffle_channel": "group:uint32",
    "slice": "axis:int32 slice_dim:uint32 slice_point:uint32*",
    "softmax": "axis:int32",
    "spp": "pyramid_height:uint32 pool:PoolMethod",
    "swish": "beta:float",
    "threshold": "threshold:float",
    "tile": "axis:int32 tiles:int32",
    "upsample": "scale:float",
}

IGNORED_BLOCKS = (
    "filler", "weight_filler", "bias_filler", "scale_filler", "data_filler", "save_output_param",
    "loss_param", "accuracy_param", "contrastive_loss_param", "hinge_loss_param", "infogain_loss_param",
    "multibox_loss_param", "detection_evaluate_param", "transform_param", "data_param", "image_data_param",
    "hdf5_data_param", "hdf5_output_param", "window_data_param", "annotated_data_param", "python_param",
    "sigmoid_param", "tanh_param",
)  # fmt: skip
"""Initial values, and blocks that no layer with a rule reads, wherever a deploy file has left them."""

IGNORED_FIELDS = (
    "force_nd_im2col", "moving_average_fraction", "stable_prod_grad", "debug_info", "save_file", "visualize",
    "visualize_threshold",
)  # fmt: skip
"""Fields that only training reads, that choose between implementations, or that ask for reports."""

_LAYER = (
    "name:string bottom:string* top:string* phase:Phase include:Rule* exclude:Rule* loss_weight:float* "
    + " ".join(f"{name}_param:{name}" for name in _PARAMETERS)
)

TextNet = message_classes(
    {
        "Net": "name:string input:string* input_dim:int32* input_shape:BlobShape* layer:Layer* "
        "layers:V1Layer* state:State force_backward:bool debug_info:bool",
        "Layer": f"{_LAYER} type:string param:Training* propagate_down:bool*",
        "V1Layer": f"{_LAYER} type:V1Type param:string* blobs_lr:float* weight_decay:float* "
        "blob_share_mode:Sharing*",
        "State": "phase:Phase level:int32 stage:string*",
        "Rule": "phase:Phase min_level:int32 max_level:int32 stage:string* not_stage:string*",
        "Training": "name:string share_mode:Sharing lr_mult:float decay_mult:float",
        "Suppression": "nms_threshold:float top_k:int32 eta:float",
        "BlobShape": _BLOB_SHAPE,
        **_PARAMETERS,
    },
    {
        "BoxCode": "CORNER=1 CENTER_SIZE CORNER_SIZE",
        "EltwiseOperation": "PROD SUM MAX",
        "NormRegion": "ACROSS_CHANNELS WITHIN_CHANNEL",
        "Phase": "TRAIN TEST",
        "PoolMethod": "MAX AVE STOCHASTIC",
        "ReductionOperation": "SUM=1 ASUM SUMSQ MEAN",
        "RoundMode": "CEIL FLOOR",
        "Sharing": "STRICT PERMISSIVE",
        "V1Type": " ".join(["NONE", *V1_TYPES]),
    },
)["Net"]

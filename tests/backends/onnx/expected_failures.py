"""The cases of ONNX's node suite that do not pass. A case that passes must leave this list."""


def _with_expansions(*names, suffixes=("", "_expanded")):
    return [name + suffix for name in names for suffix in suffixes]


REFUSED = {
    "format='gguf:q2_k' is not supported": ["dequantizepacked_empty"],
    "strings are not supported": [
        "ai_onnx_ml_label_encoder_string_int",
        "ai_onnx_ml_label_encoder_string_int_no_default",
        "ai_onnx_ml_label_encoder_tensor_mapping",
        "ai_onnx_ml_label_encoder_tensor_value_only_mapping",
        "equal_string",
        "equal_string_broadcast",
        "regex_full_match_basic",
        "regex_full_match_email_domain",
        "regex_full_match_empty",
        "string_concat",
        "string_concat_broadcasting",
        "string_concat_empty_string",
        "string_concat_utf8",
        "string_concat_zero_dimensional",
        "string_split_basic",
        "string_split_consecutive_delimiters",
        "string_split_empty_string_delimiter",
        "string_split_empty_tensor",
        "string_split_maxsplit",
        "string_split_no_delimiter",
        "strnormalizer_export_monday_casesensintive_lower",
        "strnormalizer_export_monday_casesensintive_nochangecase",
        "strnormalizer_export_monday_casesensintive_upper",
        "strnormalizer_export_monday_empty_output",
        "strnormalizer_export_monday_insensintive_upper_twodim",
        "strnormalizer_nostopwords_nochangecase",
    ],
    "mir does not know this op": [
        "adagrad",
        "adagrad_multiple",
        "adam",
        "adam_multiple",
        "ai_onnx_ml_array_feature_extractor",
        "ai_onnx_ml_binarizer",
        "ai_onnx_ml_tree_ensemble_set_membership",
        "ai_onnx_ml_tree_ensemble_single_tree",
        "image_decoder_decode_bmp_rgb",
        "image_decoder_decode_jpeg2k_rgb",
        "image_decoder_decode_jpeg_bgr",
        "image_decoder_decode_jpeg_grayscale",
        "image_decoder_decode_jpeg_rgb",
        "image_decoder_decode_png_rgb",
        "image_decoder_decode_pnm_rgb",
        "image_decoder_decode_tiff_rgb",
        "image_decoder_decode_webp_rgb",
        "momentum",
        "momentum_multiple",
        "nesterov_momentum",
    ],
}
"""By the message that they are refused with."""

RANDOM = [
    *_with_expansions("bernoulli", "bernoulli_double", "bernoulli_seed"),
    *_with_expansions("training_dropout", "training_dropout_default", suffixes=("", "_mask")),
]
"""They expect the draws of one generator. Their dtypes and shapes must be right."""

ROUNDING = {
    # It expects the rounding errors of a float32 transform, where the true value is 0.
    **dict.fromkeys(["dft_inverse", "dft_inverse_opset19"], 1e-6),
    # Two of its 192 float16 values are off by two units in the last place.
    "attention_4d_causal_fp16_expanded": 1e-3,
    # They spell out log(sum(exp)) in the input's dtype, but expect what only LogSoftmax itself can give.
    **{
        f"logsoftmax_small_log_probability_{dtype}_axis_{axis}_expanded{version}": error
        for dtype, error in (("float16", 1e-4), ("float32", 1e-7), ("float64", 1e-16))
        for axis in (0, 1, -1)
        for version in ("", "_ver18")
    },
}
"""With the absolute error that they must stay within."""

DISPUTED = ["averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"]
"""It counts the ceil overhang in the divisor, which PyTorch does not. It must match ONNX Runtime."""

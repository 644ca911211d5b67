"""Small models that use each layer in its several forms: (layers, shapes of the inputs, weights)."""

VECTOR, MATRIX, IMAGE, VOLUME = (8,), (4, 6), (4, 7, 6), (4, 3, 5, 6)
BLOBS = VECTOR, MATRIX, IMAGE, VOLUME
_POSITIVE = "AbsVal; BinaryOp 0=0 1=1 2=1.1"
_CONV = "0=6 1=3 11=2 5=1 6=144"
_SSD = (
    "Split a > a0 a1; Split b > b0 b1; PriorBox a0 b0 > p -23300=1,3.0 -23301=1,5.0 -23302=1,2.0 "
    "9=-233 10=-233 13=0.5;"
    "Reshape a1 > r 0=3 1=-1; Softmax r > s 0=1 1=1; Flatten s > f; Flatten b1 > l;"
    "DetectionOutput l f p > y 0=3 1=0.45 2=20 3=15 4=0.4"
)

ELEMENTWISE = [
    *(
        (layer, [IMAGE], "")
        for layer in (
            "AbsVal",
            "BNLL",
            "CELU 0=0.7",
            "Clip 0=-0.5 1=0.8",
            "Clip 0=0.1",
            "Dropout 0=0.5",
            "ELU",
            "Erf",
            "Exp",
            "Exp 0=2.0 1=0.5 2=1.0",
            "GELU",
            "GELU 0=1",
            "HardSigmoid",
            "HardSwish",
            "HardSwish 0=0.166667 1=0.5",
            "Mish",
            "ReLU",
            "ReLU 0=0.1",
            "SELU",
            "Shrink 0=0.2",
            "Sigmoid",
            "Softplus",
            "Swish",
            "TanH",
            "Threshold 0=0.3",
            f"{_POSITIVE}; Log 0=3.0 1=2.0 2=1.0",
            f"{_POSITIVE}; Power 0=1.5 1=2.0 2=0.5",
            "GLU 0=-1",
            "GLU 0=0",
            "Noop",
            "DeepCopy",
            "Packing 0=1",
            "Cast 0=1 1=2; Cast 0=2 1=1",
        )
    ),
    *((f"{_POSITIVE}; UnaryOp 0={code}", [MATRIX], "") for code in (5, 6, 8, 15, 17, 25, 27)),
    *((f"TanH; Dropout 0=0.9; UnaryOp 0={code}", [MATRIX], "") for code in (11, 12, 13, 26)),
    *(
        (f"UnaryOp 0={code}", [MATRIX], "")
        for code in (0, 1, 2, 3, 4, 7, 9, 10, 14, 16, 18, 19, 20, 21, 22, 23, 24)
    ),
    *((f"{_POSITIVE}; BinaryOp 0={code} 1=1 2=1.7", [MATRIX], "") for code in range(19)),
    *((f"BinaryOp 0={code}", [IMAGE, IMAGE], "") for code in (10, 12, 14, 15, 17)),
    *(
        ("BinaryOp 0=1", pair, "")
        for pair in (
            [IMAGE, (4,)],
            [(6,), IMAGE],
            [IMAGE, (4, 7)],
            [(4, 4), (4,)],
            [MATRIX, (6,)],
            [VOLUME, (4, 3)],
            [(4, 3, 5), VOLUME],
            [IMAGE, (1,)],
            [(4, 1, 6), (1, 7, 1)],
        )
    ),
    *((f"Eltwise {items}", [IMAGE] * 3, "") for items in ("0=0", "0=1", "0=2", "0=1 -23301=3,1.0,-2.0,0.5")),
    *(
        (layer, [shape], weights)
        for shape in ((4,), MATRIX, IMAGE)
        for layer, weights in (
            ("PReLU 0=4", "r4"),
            ("PReLU 0=1", "r1"),
            ("Scale 0=4 1=1", "r4 r4"),
            ("BatchNorm 0=4 1=0.001", "r4 r4 p4 r4"),
        )
    ),
    ("Bias 0=4", [IMAGE], "r4"),
    ("Scale 0=-233", [IMAGE, (4,)], ""),
    ("MemoryData > m 0=6 1=7 2=4; BinaryOp a m > y 0=2", [IMAGE], "r168"),
    ("MemoryData > m 0=5 21=0; BinaryOp a m > y 0=2", [(5,)], "h5"),
]

WINDOWS = [
    *(
        (f"Convolution {_CONV} {items}", [IMAGE], "t144 r6")
        for items in (
            "",
            "2=2 13=2 4=1 15=0 16=2",
            "3=2 4=-233",
            "3=2 4=-234",
            "4=1 18=0.7",
            "9=1",
            "9=2 -23310=1,0.1",
            "9=3 10=-0.5,0.5",
            "9=4",
            "9=5",
            "9=6 -23310=2,0.2,0.5",
        )
    ),
    *((f"Convolution {_CONV}", [IMAGE], weights) for weights in ("h144 r6", "q144 r6")),
    ("Convolution 0=3 1=1 6=24", [VECTOR], "t24"),
    ("Convolution 5=1 19=1 4=1", [IMAGE, (2, 4, 3, 3), (2,)], ""),
    ("ConvolutionDepthWise 0=6 1=3 5=1 6=108 7=2 4=1", [IMAGE], "t108 r6"),
    ("Convolution1D 0=3 1=3 3=2 4=1 15=2 5=1 6=36 9=1", [MATRIX], "t36 r3"),
    ("ConvolutionDepthWise1D 0=4 1=2 6=8 7=4", [MATRIX], "t8"),
    ("Convolution3D 0=2 1=3 11=1 21=2 23=2 4=1 24=0 17=1 6=48", [VOLUME], "t48"),
    ("ConvolutionDepthWise3D 0=4 1=2 6=32 7=4", [VOLUME], "t32"),
    *(
        (f"Deconvolution {_CONV} {items}", [IMAGE], "t144 r6")
        for items in (
            "",
            "3=2 4=1 16=0 18=1 19=0 9=1",
            "3=2 4=-233 20=12 21=13",
            "3=2 4=-234 20=12 21=13",
            "3=2 4=-233",
        )
    ),
    ("Deconvolution 3=2 28=1", [IMAGE, (4, 2, 3, 3)], ""),
    ("DeconvolutionDepthWise 0=6 1=2 3=2 6=48 7=2", [IMAGE], "h48"),
    ("Deconvolution1D 0=3 1=3 3=2 4=1 18=1 6=36", [MATRIX], "t36"),
    ("DeconvolutionDepthWise1D 0=4 1=2 3=2 6=8 7=4", [MATRIX], "t8"),
    ("DeconvolutionDepthWise3D 0=4 1=2 6=32 7=4", [VOLUME], "t32"),
    ("Deconvolution3D 0=2 1=2 3=2 18=0 20=1 6=64", [VOLUME], "t64"),
    ("DeformableConv2D 0=2 1=3 4=1 5=1 6=72", [IMAGE, (18, 7, 6), (9, 7, 6)], "t72 r2"),
    ("Unfold 1=2 11=3 3=2 4=1 18=0.5", [IMAGE], ""),
    ("Fold 1=2 3=1 4=0 20=4 21=3", [(8, 6)], ""),
    *(
        (f"Pooling 0={kind} 1=3 2=2 {items}", [IMAGE], "")
        for kind in (0, 1)
        for items in (
            "",
            "3=1",
            "3=1 6=1",
            "3=1 15=0 5=1",
            "3=1 5=1 6=1",
            "5=2",
            "5=3",
            "5=2 6=1",
            "4=1",
            "7=1 8=4 18=-233",
        )
    ),
    *((f"Pooling1D 0=1 {items}", [MATRIX], "") for items in ("1=3 2=2 3=1", "4=1", "7=1 8=4", "1=3 2=2 5=2")),
    *(
        (f"Pooling3D 0=1 {items}", [VOLUME], "")
        for items in ("1=2 2=2 3=1 23=0", "4=1", "7=1 8=2", "1=3 2=2 5=2")
    ),
    *(
        (f"Interp 0={mode} {items}", [shape], "")
        for mode in (1, 2, 3)
        for shape in (IMAGE, MATRIX)
        for items in (
            "1=2.0 2=1.6",
            "3=5 4=11",
            "3=9 4=4 6=1",
        )
    ),
    ("Interp 0=1 3=2 4=3", [VECTOR], ""),
    ("Interp 0=2 5=1", [IMAGE, (1, 9, 10)], ""),
    ('Interp 0=1 9="*(1w,2),+(0h,1)"', [IMAGE, (1, 9, 5)], ""),
    *(
        (f"TanH b > g; GridSample a g > y {items}", [IMAGE, (3, 5, 2)], "")
        for items in ("", "0=2 1=2", "0=3 1=3 2=1")
    ),
    *(  # Quarters lie on ties.
        (
            "BinaryOp b > m 0=2 1=1 2=3.0; UnaryOp 0=18; BinaryOp > g 0=2 1=1 2=0.25; "
            f"GridSample a g > y {items}",
            [(2, 4, 8), (9, 7, 2)],
            "",
        )
        for items in ("0=2", "0=2 1=3 2=1")
    ),
    ("Interp 0=2 1=2.0 2=1.1", [IMAGE], ""),
    ("GridSample 3=1", [IMAGE, (2, 3, 5)], ""),
    *(
        (f"AbsVal b > r; CumulativeSum r > box; {layer}", [IMAGE, (4,)], "")
        for layer in (
            "ROIPooling a box > y 0=2 1=3 2=1.5",
            "ROIAlign a box > y 0=2 1=3 2=1.5 3=2 4=1 5=1",
        )
    ),
]

LAYOUT = [
    *(
        (f"Permute 0={code}", [shape], "")
        for shape, count in zip(BLOBS, (1, 2, 6, 24))
        for code in range(count)
    ),
    *(
        (f"Reshape {items}", [IMAGE], "")
        for items in (
            "0=-1",
            "0=0 1=-1",
            "0=3 1=-1 2=0",
            "0=3 1=2 11=7 2=-1",
            '6="*(0w,0h),//(0c,2),-1"',
            '6="/(0w,2),-1"',
            "0=6 1=7 11=1 2=4 12=0 13=1",
            "0=42 1=4 12=1",
        )
    ),
    ("Reshape 0=6 1=7 2=4 12=233 13=0; InnerProduct 0=2 2=12; Reshape 0=2 1=28 12=0", [IMAGE], "t12"),
    ("Flatten", [VOLUME], ""),
    *((f"Squeeze {items}", [(1, 5, 1)], "") for items in ("0=1 1=1 2=1", "-23303=2,-1,1", "2=1")),
    ("Squeeze 0=1 1=1", [(1, 1)], ""),
    ("ExpandDims -23303=2,0,-1", [MATRIX], ""),
    *((f"Concat 0={axis}", [IMAGE, IMAGE], "") for axis in (0, -1)),
    *((f"Tile {items}", [IMAGE], "") for items in ("0=1 1=2", "-23302=2,2,3", "-23302=4,2,3,1,2")),
    ("Tile -23302=3,2,1,2", [MATRIX], ""),
    ("Flip -23300=2,0,-1", [IMAGE], ""),
    *((f"ShuffleChannel 0=2 1={reverse}", [(6, 2, 3)], "") for reverse in (0, 1)),
    *((f"{layer} 0=2 1={mode}", [(8, 7, 6)], "") for layer in ("PixelShuffle", "Reorg") for mode in (0, 1)),
    *((f"Diag 0={offset}", [shape], "") for shape in (VECTOR, MATRIX) for offset in (-1, 2)),
    *(
        (f"Slice > p q r {items}", [IMAGE], "")
        for items in (
            "-23300=3,-233,-233,-233 1=1",
            "-23300=3,1,2,3 1=-1",
            "-23302=2,1,-2 1=1",
        )
    ),
    *(
        (f"Crop {items}", [IMAGE], "")
        for items in (
            "0=1 1=2 3=3 4=9 5=-233",
            "0=1 2=1 3=-233 4=-233 5=-233 6=2 7=1",
            "-23309=2,1,-3 -23310=2,0,-1 -23311=2,0,-1",
            "-23309=3,0,1,2 -23310=3,2147483647,3,-233",
            '19="1" 20="-(0h,2)" 21="1"',
        )
    ),
    *(("Crop 0=1 1=2", [IMAGE, shape], "") for shape in ((2, 3, 4), (3, 4))),
    *((f"CopyTo {items}", [IMAGE, (2, 3, 4)], "") for items in ("0=1 1=2 2=1", "-23309=2,1,-4 -23311=2,0,2")),
    *(
        (f"Padding 0=1 1=2 2=2 3=1 7=1 8=2 {items}", [shape], "")
        for shape in BLOBS
        for items in ("5=0.5", "4=1", "4=2")
    ),
    ("Padding 0=1 3=2 6=4", [IMAGE], "r4"),
]

STATISTICS = [
    *((f"{_POSITIVE}; Reduction 0={code} 1=0 -23303=2,0,-1 5=1 2=0.5", [IMAGE], "") for code in range(11)),
    *((f"Reduction 0=3 {items}", [VOLUME], "") for items in ("", "4=1", "1=0 -23303=1,1 4=1 5=1")),
    ("CumulativeSum 0=1", [IMAGE], ""),
    ("StatisticsPooling 0=1", [IMAGE], ""),
    *((f"Softmax 0={axis} 1=1", [shape], "") for shape in BLOBS for axis in (0, -1)),
    *(
        (f"GroupNorm 0=2 1=4 3={bool(weights):d}", [shape], weights)
        for shape in BLOBS[1:]
        for weights in ("", "r4 r4")
    ),
    ("InstanceNorm 0=4", [IMAGE], "r4 r4"),
    *((f"LayerNorm 0={size}", [VOLUME], f"r{size} r{size}") for size in (6, 30, 90)),
    *((f"RMSNorm 0={size} 2=0", [IMAGE], "") for size in (0, 6)),
    ("RMSNorm 0=6 1=1.0e-5", [MATRIX], "r6"),
    *((f"Normalize {items} 2=0.5 3=4", [IMAGE], "r4") for items in ("", "0=1 9=1", "0=1 4=0 9=2", "1=1")),
    ("Normalize 0=1 1=1 3=1", [MATRIX], "r1"),
    *((f"MVN 0={variance} 1={across}", [IMAGE], "") for variance in (0, 1) for across in (0, 1)),
    *((f"LRN 0={region} 1={size}", [IMAGE], "") for region in (0, 1) for size in (3, 4)),
    *(
        (f"Spectrogram 0=8 {items}", [(30,)], "")
        for items in ("", "1=1 2=3 3=6 4=1 7=2", "1=2 4=2 5=0 7=1 8=0")
    ),
    *(
        (f"InverseSpectrogram 0=8 {items}", [(rows, 6, 2)], "")
        for rows, items in ((5, "1=1 4=1 7=2"), (8, "4=2 5=0"))
    ),
]

PRODUCTS = [
    *(
        (f"InnerProduct 0=3 1=1 2={3 * size} 9=1", [shape], f"t{3 * size} r3")
        for shape, size in (
            (VECTOR, 8),
            (MATRIX, 6),
            (MATRIX, 24),
            (IMAGE, 168),
        )
    ),
    *(
        (f"Gemm 0=0.5 1=2.0 3=1 5=1 6=1 7=4 8=3 9=6 10={form}", [MATRIX], f"t18 t{size}")
        for form, size in enumerate((1, 4, 4, 12, 3))
    ),
    ("Gemm 5=1 6=1 8=3 9=6 10=-1 11=1", [(4, 1, 6)], "h18"),
    ("Gemm 2=1 4=1 6=1 7=3 9=4 10=-1 14=1", [MATRIX], "t12"),
    *(("Gemm 3=1", [MATRIX, (3, 6), *term], "") for term in ([], [(3,)], [(4,)], [(4, 1)])),
    *(
        (f"MatMul 0={flips}", pair, "")
        for flips, *pair in (
            (0, VECTOR, VECTOR),
            (0, (4,), MATRIX),
            (1, IMAGE, (6,)),
            (1, VOLUME, (3, 2, 6)),
            (1, MATRIX, IMAGE),
            (1, (6,), IMAGE),
        )
    ),
    ("Einsum -23300=9," + ",".join(map(str, b"ik,jk->ij")), [MATRIX, (3, 6)], ""),
    ("Embed 0=3 1=5 2=1 3=15", [VECTOR], "t15 r3"),
    ("Dequantize", [MATRIX], "r1"),
    *(
        (f"MultiHeadAttention 0=8 1=2 2=48 3=6 4=6 {items}", shapes, "t48 r8 " * 3 + "t48 r6")
        for items, shapes in (
            ("", [MATRIX]),
            ("6=0.3", [MATRIX, (5, 6)]),
            ("5=1", [MATRIX, (4, 4)]),
            ("5=1", [MATRIX, (5, 6), (5, 6), (2, 4, 5)]),
        )
    ),
    ("SDPA", [IMAGE, (2, 5, 6), (2, 5, 3)], ""),
    ("SDPA 5=1 6=0.5", [IMAGE, IMAGE, IMAGE, (7, 7)], ""),
    *((f"RotaryEmbed 0={mode}", [IMAGE, (7, n), (7, n)], "") for mode in (0, 1) for n in (3, 6)),
    *(
        (f"{layer} 0=3 1={gates * 18} 2={direction}", [MATRIX], f"t{gates * 18} t{biases * 3} t{gates * 9}")
        for layer, gates, biases in (("LSTM", 4, 4), ("GRU", 3, 4), ("RNN", 1, 1))
        for direction in (0, 1)
    ),
    ("LSTM > y h m 0=3 1=144 2=2", [MATRIX, (2, 3), (2, 3)], "h144 h24 h72"),
    ("GRU > y h 0=3 1=108 2=2", [MATRIX, (2, 3)], "t108 t24 t54"),
    ("LSTM > y h m 0=2 1=144 2=2 3=3", [MATRIX], "t144 t24 t48 t12"),
]

INT8 = [
    *((f"Convolution {_CONV} 4=1 8=2 9=1", [IMAGE], f"{weight} r6 s6 s1") for weight in ("i144", "t144")),
    (
        f"Convolution {_CONV} 8=102; ConvolutionDepthWise 0=6 1=2 6=24 7=6 8=1",
        [IMAGE],
        "i144 r6 s6 s1 s1 i24 s6 s1",
    ),
    ("ConvolutionDepthWise 0=4 1=3 6=36 7=4 8=2", [IMAGE], "i36 s1 s1"),
    ("InnerProduct 0=3 1=1 2=504 8=2", [IMAGE], "i504 r3 s3 s1"),
    ("Quantize; InnerProduct 0=3 2=18 8=2", [MATRIX], "s1 i18 s3 s1"),
    ("Requantize 2=1 3=1; InnerProduct 0=3 2=18 8=2", [MATRIX], "p1 p1 r1 i18 s3 s1"),
    ("Gemm 3=1 5=1 6=1 8=3 9=6 10=4 18=2", [MATRIX], "i18 t3 s1"),
    ("Embed 0=3 1=5 3=15 18=2", [VECTOR], "i15 s1"),
    *(
        (
            f"{layer} 0=3 1={gates * 36} 2=2 8=2",
            [MATRIX],
            f"i{gates * 36} t{biases * 6} i{gates * 18} s{gates * 6} s{gates * 6}",
        )
        for layer, gates, biases in (("LSTM", 4, 4), ("GRU", 3, 4), ("RNN", 1, 1))
    ),
]

DETECTION = [
    (_SSD, [(12, 3, 4), (3, 8, 8)], ""),
    ("PriorBox -23300=2,3.0,4.0 -23302=2,2.0,3.0 7=0 8=1 9=20 10=30 11=4.0 13=0.5 14=1 15=1", [IMAGE], ""),
    ("YoloDetectionOutput 0=3 1=2 2=0.3 -23304=4,1.0,2.0,3.0,1.5", [(16, 4, 5)], ""),
    (
        "Yolov3DetectionOutput 0=3 1=2 2=0.3 -23304=6,10.0,20.0,30.0,15.0,9.0,9.0 "
        "-23305=4,1065353216,1073741824,0,1065353216 -23306=2,32.0,16.0",
        [(16, 2, 3), (16, 4, 6)],
        "",
    ),
]

FAMILIES = [ELEMENTWISE, WINDOWS, LAYOUT, STATISTICS, PRODUCTS, INT8, DETECTION]
CASES = [case for family in FAMILIES for case in family]

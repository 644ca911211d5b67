"""A text that uses every part of the format, written as the printer should write it."""
# ruff: noqa: E501

import numpy as np

EVERYTHING = r"""symbol n1 >= 0 from "NonZero 'find'"
symbol offset
graph "all of it"(
  %x: float32[N, 3, H, 4],
  %"größe 1": int8(scale=0.1f, zero_point=-3)[2],
  %flag: bool[],
) {
  require H % 2 == 0 from "PixelUnshuffle 'down'"
  require N <= 64 from "Slice 'gone'"
  %w = Constant(data=float32[5, 12, 1, 1]{...})
  %twin = Constant(data=float32[5, 12, 1, 1]{@w})
  $constant_7 = Constant(data=int8[2]{1, -2}, quantization=int8(scale=(0.5, 0.25), zero_point=0, axis=0))
  %small = PixelUnshuffle(%x, factor=2) : float32[N, 12, H // 2, 2]  from SpaceToDepth "down" in net/"block.0"
  %/net/conv:0 = Conv2D(%small, %w) : float32[N, 5, H // 2, 2]  named "mine"  from "aten::conv" "theirs"
  %y = LeakyRelu(%/net/conv:0, alpha=0.2f) : float32[N, 5, H // 2, 2]
  %sizes = Shape(%y) : int64[4]{N, 5, H // 2, 2}
  %where = NonZero(%y) : int64[4, n1]  defines n1  named "find"
  %z = If(%flag, %y, then_branch=graph yes(%a: float32[N, 5, H // 2, 2]) {
    require N >= 2 from "Gather 'gone too'"
    %b = Relu(%a) : float32[N, 5, H // 2, 2]
    return %b
  }, else_branch=graph(%a: float32[N, 5, H // 2, 2]) {
    return %a
  }) : float32[N, 5, H // 2, 2]
  %list = SequenceConstruct(dtype=float32) : sequence<float32[*]{}>
  %a, %b = "aten::odd"(%x, n=None, "a b"=("\u001b[31m", [1, -0.0], {"k": bytes("00ff")}), t=type ?[*], d=bfloat16, s=size(2 * N)) : int64[1]{offset}, ?[*]  reason "it is odd"  lowering "onnx"
  "prim::Print"(%a)
  return %z, %where, %z
}"""

WEIGHTS = {"w": np.arange(60, dtype=np.float32).reshape(5, 12, 1, 1) / 8 - 3}

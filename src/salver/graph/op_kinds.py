"""Families of TensorFlow ops."""


def ops(names: str) -> frozenset[str]:
    return frozenset(names.split())


MATRIX_PRODUCTS = ops("BatchMatMul BatchMatMulV2 BatchMatMulV3 Einsum MatMul")
HEAVY = MATRIX_PRODUCTS | ops("Conv2D Conv2DBackpropInput Conv3D DepthwiseConv2dNative")  # where a network spends time
SHAPE_READERS = ops("Rank Shape ShapeN Size")
FORWARDERS = ops("Identity PreventGradient Snapshot StopGradient")
# Each element of the result comes from the same element of the inputs, after broadcasting.
ARITHMETIC = ops("""
    Abs Add AddN AddV2 Elu Erf Erfc Exp LeakyRelu Log Maximum Minimum Mul Neg Pow RealDiv Reciprocal Relu Relu6 Rsqrt
    Selu Sigmoid Softplus Softsign Sqrt Square SquaredDifference Sub Tanh
""")
OTHER_ELEMENTWISE = ops("""
    Acos AsString Asin Atan Atan2 Bucketize Cast Ceil ClipByValue Cos Cosh Div DivNoNan Equal Expm1 Floor FloorDiv
    FloorMod Greater GreaterEqual IsFinite IsInf IsNan Less LessEqual Log1p LogicalAnd LogicalNot LogicalOr MulNoNan
    NotEqual OnesLike Rint Round SelectV2 Sign Sin Sinh StaticRegexReplace StringLength StringLower StringStrip
    StringToHashBucketFast StringToHashBucketStrong StringToNumber StringUpper Tan Xdivy Xlogy ZerosLike
""")
REDUCTIONS = ops("Max Mean Min Prod Sum")
# The first input is a batch of images, and each is treated alone.
PER_IMAGE = ops("""
    AvgPool AvgPool3D Conv2D Conv3D DepthToSpace DepthwiseConv2dNative ExtractImagePatches LRN MaxPool MaxPool3D
    ResizeBilinear ResizeNearestNeighbor SpaceToDepth
""")
BATCH_NORMS = ops("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3")
IMAGE_DECODERS = ops("DecodeAndCropJpeg DecodeImage DecodeJpeg DecodePng")  # each reads a JPEG or a PNG
EXAMPLE_PARSERS = ops("ParseExample ParseExampleV2 ParseSingleExample")
BASE64_DECODERS = ops("DecodeBase64")

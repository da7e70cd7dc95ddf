"""Errors of shapes and indices."""

from functools import partial

from torchlint.diagnosis.known_errors.entry import KnownError

# A wrong shape often travels before it stops a run, so a rule's finding may lie upstream.
_Shapes = partial(KnownError, earlier="batch-taken-for-sequence", topic="shape")
_LAYERS = "layer-size-mismatch input-layout"

ERRORS = (
    _Shapes(
        "matrix-sizes",
        r"mat1 and mat2 shapes cannot be multiplied|size mismatch, (m1:|got)|mat1 dim 1 must match mat2 dim 0"
        r"|Expected size for first two dimensions of batch2 tensor|inconsistent tensor size, expected tensor",
        "the inner sizes of a matrix product differ, as when a `Linear` gets another number of features",
        "make the layer's `in_features` the last size of its input",
        here=f"{_LAYERS} operand-shapes",
    ),
    _Shapes(
        "channel-count",
        r"to have \d+ channels, but got \d+ channels|running_mean should contain \d+ elements"
        r"|Expected weight to be a vector of size equal to the number of channels",
        "a convolution or a norm gets another number of channels than it was made for",
        "the channels are axis 1: make their number the layer's, or move them there",
        here=_LAYERS,
    ),
    _Shapes(
        "feature-count",
        r"Given normalized_shape=|must be equal to input_size|was expecting embedding dimension of"
        r"|has inconsistent (input|hidden)_size|Expected hidden(\[\d\])? size",
        "a norm, a recurrent layer or attention gets another size than it was made for",
        "make the layer's size the last one of its input; a state is (layers, batch, hidden size)",
        here=_LAYERS,
    ),
    _Shapes(
        "axis-count",
        r"Expected \dD \(unbatched\) or \dD \(batched\) input|expected \dD( or \dD)? input \(got"
        r"|Expected \d-dimensional input for"
        r"|Expected input to be \dD or \dD|must be a (matrix|3D tensor)"
        r"|does not match the length of the desired ordering"
        r"|number of dims don't match in permute|hx( and cx)? should also be \d-D|same number of dimensions"
        r"|Input and output must have the same number of spatial dimensions",
        "a tensor has more or fewer axes than this takes",
        "add a missing batch or channel axis with `unsqueeze`, or drop one that is too many",
        here=f"{_LAYERS} operand-shapes",
        means="input-layout",
    ),
    _Shapes(
        "input-too-small",
        r"Kernel size can't be greater than actual input size|Output size is too small"
        r"|Calculated padded input size per channel|Given input size: \(",
        "the input has shrunk below the size of a kernel",
        "use a larger input, padding, or fewer layers that shrink it",
        here=_LAYERS,
    ),
    _Shapes(
        "one-value-for-each-channel",
        r"Expected more than 1 value per channel when training",
        "batch norm gets a batch of one sample while it trains",
        "pass `drop_last=True` to the loader, or call `eval()` for single samples",
    ),
    _Shapes(
        "element-count",
        r"shape '\[.*\]' is invalid for input of size|split_with_sizes expects split_sizes to sum"
        r"|Provided sizes \[.*\] don't multiply up|Error while processing (rearrange|repeat|\w+)-reduction pattern",
        "a reshape or a split asks for another number of elements than the tensor has",
        "take the sizes from the tensor, as in `x.view(x.size(0), -1)`: the last batch may be smaller",
        here="impossible-view",
        calls="view reshape split unflatten rearrange",
    ),
    _Shapes(
        "view-of-strided-tensor",
        r"view size is not compatible with input tensor's size and stride",
        "`view` merges axes that a transpose or a slice has left out of order in memory",
        "use `reshape`, or call `contiguous()` first",
        here="view-needs-contiguous",
        calls="view",
    ),
    _Shapes(
        "indivisible-width",
        r"embed_dim must be divisible by num_heads"
        r"|(in_channels|out_channels|num_channels)( \(\d+\))? must be divisible by",
        "a width isn't a multiple of its heads or groups",
        "choose a number of heads or groups that divides it",
        here="heads-do-not-divide",
    ),
    _Shapes(
        "no-broadcast",
        r"The size of tensor a \(\d+\) must match the size of tensor b"
        r"|The expanded size of the tensor \(-?\d+\) must match"
        r"|doesn't match the broadcast shape|The shape of the mask \[.*\] at index"
        r"|cannot be broadcast to indexing result"
        r"|einsum\(\): (subscript|operands do not broadcast|the number of subscripts)",
        "two tensors whose shapes don't broadcast are combined",
        "axes are lined up from the right, and each pair must be equal or have a 1",
        here="operand-shapes loss-shapes layer-size-mismatch",
    ),
    _Shapes(
        "unequal-parts",
        r"Sizes of tensors must match except in dimension|stack expects each tensor to be equal size"
        r"|each element in list of batch should be of equal size|Trying to resize storage that is not resizable",
        "tensors of different shapes are joined, by the code or by a loader that makes a batch",
        "resize, crop or pad them to one shape",
        here="operand-shapes",
        calls="cat stack",
    ),
    _Shapes(
        "target-shape",
        r"Expected input batch_size \(\d+\) to match target batch_size"
        r"|Target size \(.*\) must be the same as input size"
        r"|For 1D input, 1D target must have size 1"
        r"|Using a target size \(.*\) that is different to the input size|multi-target not supported"
        r"|Expected target size \[|size mismatch \(got input"
        r"|only batches of spatial targets supported|input and target batch or spatial sizes don't match"
        r"|weight tensor should be defined either for all",
        "a loss gets a target whose shape doesn't go with the prediction's",
        "class scores are (batch, classes, ...) with labels (batch, ...); other losses take two of one shape",
        here="loss-shapes loss-broadcasts",
    ),
    _Shapes(
        "label-out-of-range",
        r"Target -?\d+ is out of bounds|Class values must be smaller than num_classes"
        r"|Assertion (cur_target|t) >= 0 && (cur_target|t) < n_classes",
        "a label is negative, or isn't below the number of classes",
        "give the last layer one output for each class, and number the labels from 0",
        earlier="index-out-of-range",  # a GPU reports it at some later line
        means="index-out-of-range",
    ),
    KnownError(
        "embedding-out-of-range",
        r"index out of range in self|Assertion (srcIndex < srcSelectDimSize|ind >=0 && ind < ind_dim_size)",
        "an index is past the last row of an embedding, or of another tensor that it picks from",
        "for an embedding, resize it to the vocabulary, and cut sequences to the model's length",
        earlier="index-out-of-range tokens-without-resize",
        topic="shape",
        means="index-out-of-range",
    ),
    _Shapes(
        "index-out-of-bounds",
        r"index -?\d+ is out of bounds for dimension|Dimension out of range \(expected to be in range"
        r"|too many indices for tensor of dimension|selected index k out of range",
        "an index or an axis is past the tensor's size",
        "look for an axis that a `squeeze`, a reduction or a single sample has dropped",
        here="index-out-of-range",
    ),
    KnownError(
        "device-side-assert",
        r"device-side assert triggered|CUBLAS_STATUS_(NOT_INITIALIZED|ALLOC_FAILED) when calling cublasCreate",
        "a kernel met a label or an index that is out of range, at this line or at an earlier one",
        "run on the CPU, or with `CUDA_LAUNCH_BLOCKING=1`, for the line and the value",
        earlier="index-out-of-range tokens-without-resize scores-as-probabilities",
    ),
)

"""What torch's functions, methods and layers do. Tests hold these against the installed torch."""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Factories, by where their number of dimensions comes from.
SIZED_FACTORIES = _names("zeros ones empty rand randn")
RANKED_FACTORIES = {"arange": 1, "linspace": 1, "logspace": 1, "randperm": 1, "eye": 2, "hann_window": 1}
SHAPE_ARGUMENT = {"full": 0, "randint": -1}
LIKE_FACTORIES = _names("zeros_like ones_like empty_like rand_like randn_like full_like randint_like")
NEW_METHODS = _names("new_zeros new_ones new_empty new_full")
LEGACY_TYPES = {
    "FloatTensor": "float32",
    "DoubleTensor": "float64",
    "HalfTensor": "float16",
    "LongTensor": "int64",
    "IntTensor": "int32",
    "ByteTensor": "uint8",
    "BoolTensor": "bool",
}

# Operations on one tensor, whose result is on its device.
KEEPS_SHAPE = _names("""
    abs neg sqrt rsqrt exp expm1 log log2 log10 log1p sin cos tan acos tanh sigmoid relu softmax log_softmax square
    sign round floor ceil clamp clip clamp_min clamp_max reciprocal erf flip roll tril triu cumsum cumprod argsort
    isnan isinf isfinite logical_not nan_to_num
""")
SAME_VALUES = _names("clone contiguous pin_memory t transpose permute")
FILLS = _names("normal_ uniform_ fill_ zero_ bernoulli_ clamp_ exp_ sigmoid_ relu_ neg_ sqrt_ abs_ copy_")
INTEGER_CASTS = {"long": "int64", "int": "int32", "short": "int16", "byte": "uint8", "bool": "bool"}
ADDS_DIMENSION = _names("unsqueeze")
RESHAPES = _names(
    "view reshape flatten expand repeat repeat_interleave unfold view_as expand_as reshape_as tile narrow"
)
REDUCES = _names("sum mean prod std var norm argmax argmin any all squeeze amax amin logsumexp")
KEEPS_DEVICE = _names("diag inverse diff multinomial nonzero")
RANKS = _names("max min sort topk")
SPLITS = _names("split chunk")
FUNCTIONAL_KEEPS_SHAPE = _names("""
    relu gelu silu elu leaky_relu softplus sigmoid tanh softmax log_softmax dropout normalize pad interpolate one_hot
    max_pool1d max_pool2d avg_pool1d avg_pool2d adaptive_avg_pool2d logsigmoid dropout1d dropout2d dropout3d
""")

# Operations whose tensors must share a device. A pointwise one also accepts a 0-dim tensor from the CPU.
POINTWISE = _names("""
    add sub mul div pow maximum minimum eq ne lt le gt ge logical_and logical_or add_ sub_ mul_ div_ masked_fill
    masked_fill_ lerp addcmul atan2
""")
STRICT = _names("matmul mm bmm mv dot outer gather index_select scatter scatter_ scatter_add scatter_add_ bucketize")
JOINS = _names("cat concat stack hstack vstack")
OPERAND_KEYWORDS = _names("other mat2 vec index src mask boundaries")
TAKES_A_DIMENSION_FIRST = _names("gather index_select scatter scatter_add")
# The further tensors of a function, each by position and name.
FUNCTIONAL_STRICT = {
    **dict.fromkeys("linear conv1d conv2d conv3d conv_transpose2d".split(), ((1, "weight"), (2, "bias"))),
    "embedding": ((1, "weight"),),
    "grid_sample": ((1, "grid"),),
    "cosine_similarity": ((1, "x2"),),
}
FUNCTIONAL_STRICT_LOSSES = _names("cross_entropy nll_loss binary_cross_entropy")

# What else is known of the operations above.
GIVES_INDICES = _names("argsort argmax argmin multinomial nonzero bucketize")
GIVES_BOOLEANS = _names("isnan isinf isfinite logical_not any all eq ne lt le gt ge logical_and logical_or")
SELECTS = _names("masked_fill gather index_select scatter scatter_add")  # the result has the first operand's dtype
ACTIVATIONS = _names("softmax log_softmax sigmoid")
SAVES_ITS_RESULT = _names("sigmoid tanh exp softmax log_softmax relu sqrt")
_ONLY_METHODS = _names("contiguous pin_memory view expand repeat unfold view_as expand_as reshape_as")
ALSO_FUNCTIONS = (
    KEEPS_SHAPE | SAME_VALUES | ADDS_DIMENSION | RESHAPES | REDUCES | KEEPS_DEVICE | RANKS | SPLITS | {"detach"}
    | {name for name in POINTWISE | STRICT if not name.endswith("_")}
) - _ONLY_METHODS  # fmt: skip
GIVE_NO_TENSOR = _names("""
    allclose data_ptr element_size equal finfo iinfo manual_seed ndimension nelement numel record_stream result_type
    retain_grad save storage storage_offset stride typename untyped_storage
""")
# No array, table or container has these, so they show that an unknown value is a tensor.
ONLY_A_TENSOR_HAS = _names("""
    unsqueeze permute contiguous detach long masked_fill masked_fill_ type_as expand_as view_as softmax log_softmax
    sigmoid new_zeros new_ones new_full new_empty new_tensor numel topk gather scatter_ repeat_interleave bmm mm matmul
    clamp t view index_select
""")

# NumPy's functions, without their "numpy.".
NUMPY_MAKES_DOUBLES = _names("""
    zeros ones empty eye identity linspace loadtxt genfromtxt random.rand random.randn random.random random.uniform
    random.normal
""")
NUMPY_KEEPS_DOUBLES = _names("""
    array asarray stack vstack hstack concatenate column_stack expand_dims sin cos exp log sqrt abs tanh
""")
NUMPY_TAKES_DTYPE_SECOND = _names("zeros ones empty array asarray loadtxt genfromtxt")

# torch.nn
WEIGHTED_LAYERS = _names("""
    Linear Bilinear Conv1d Conv2d Conv3d ConvTranspose1d ConvTranspose2d ConvTranspose3d Embedding EmbeddingBag
    BatchNorm1d BatchNorm2d BatchNorm3d LayerNorm GroupNorm PReLU RNNCell GRUCell TransformerEncoderLayer
    TransformerDecoderLayer Transformer
""")
PAIR_RETURNING_LAYERS = _names("RNN GRU LSTM MultiheadAttention")
CELLS = _names("RNNCell GRUCell")
PLAIN_LAYERS = _names("""
    ReLU ReLU6 LeakyReLU GELU SiLU ELU SELU Mish Tanh Sigmoid Softplus Softmax LogSoftmax Hardswish Identity Flatten
    Unflatten Dropout Dropout1d Dropout2d Dropout3d MaxPool1d MaxPool2d MaxPool3d AvgPool1d AvgPool2d AvgPool3d
    AdaptiveAvgPool1d AdaptiveAvgPool2d AdaptiveAvgPool3d AdaptiveMaxPool2d Upsample PixelShuffle ZeroPad2d
    ReflectionPad2d
""")
LOSS_LAYERS = {
    "MSELoss": "mse_loss",
    "L1Loss": "l1_loss",
    "SmoothL1Loss": "smooth_l1_loss",
    "HuberLoss": "huber_loss",
    "BCEWithLogitsLoss": "binary_cross_entropy_with_logits",
    "KLDivLoss": "kl_div",
    "CrossEntropyLoss": "cross_entropy",
    "NLLLoss": "nll_loss",
    "BCELoss": "binary_cross_entropy",
}
LAYER_OPERATIONS = {
    "Softmax": "softmax",
    "LogSoftmax": "log_softmax",
    "Sigmoid": "sigmoid",
    "Tanh": "tanh",
    "ReLU": "relu",
}
NEED_THEIR_OWN_DTYPE = _names(
    "Linear Conv1d Conv2d Conv3d ConvTranspose1d ConvTranspose2d ConvTranspose3d RNN GRU LSTM"
)
HAVE_A_WEIGHT = _names("Linear Conv1d Conv2d Conv3d ConvTranspose2d Embedding BatchNorm1d BatchNorm2d LayerNorm")
MODE_SENSITIVE_LAYERS = _names("Dropout Dropout1d Dropout2d Dropout3d BatchNorm1d BatchNorm2d BatchNorm3d")
CONTAINERS = _names("Sequential ModuleList ModuleDict ParameterList ParameterDict")

# Methods of nn.Module and of transformers' models that move nothing.
RETURNS_THE_MODULE = _names("train eval requires_grad_ apply share_memory")
LEAVES_THE_MODULE = _names("""
    __init__ compile extra_repr register_full_backward_hook flatten_parameters reset_parameters post_init init_weights
    tie_weights save_pretrained push_to_hub resize_token_embeddings gradient_checkpointing_enable
    gradient_checkpointing_disable enable_input_require_grads print_trainable_parameters get_memory_footprint
    num_parameters set_adapter
""")

# Members of a pretrained model whose use leaves every weight where the device map put it.
LEAVE_THE_WEIGHTS_IN_PLACE = _names("""
    eval train requires_grad_ parameters named_parameters config generation_config device dtype generate
    gradient_checkpointing_enable enable_input_require_grads get_memory_footprint num_parameters save_pretrained
""")

# The public attributes of every module, and those that the data-parallel wrappers add.
MODULE_ATTRIBUTES = _names("""
    T_destination add_module apply bfloat16 buffers call_super_init children compile cpu cuda double dump_patches eval
    extra_repr float forward get_buffer get_extra_state get_parameter get_submodule half ipu load_state_dict modules
    mtia named_buffers named_children named_modules named_parameters parameters requires_grad_ set_extra_state
    set_submodule share_memory state_dict to to_empty train training type xpu zero_grad
""")
DATA_PARALLEL_ATTRIBUTES = _names("""
    device_ids dim gather module output_device parallel_apply replicate scatter src_device_obj
""")
DISTRIBUTED_ATTRIBUTES = DATA_PARALLEL_ATTRIBUTES | _names("""
    batched_grad_copy broadcast_bucket_size broadcast_buffers bucket_bytes_cap bucket_bytes_cap_default
    bucket_bytes_cap_list buffer_hook device device_mesh device_type find_unused_parameters forward_sync_buffers
    gradient_as_bucket_view is_multi_device_module join join_device join_hook join_process_group logger mixed_precision
    modules_buffers named_module_buffers no_sync parameters_to_ignore process_group reducer require_backward_grad_sync
    require_forward_param_sync skip_all_reduce_unused_params static_graph to_kwargs use_side_stream_for_tensor_copies
    will_sync_module_buffers
""")

# What a model's move may be hoisted past, and what it may not.
SAME_ON_ANY_DEVICE = _names("parameters named_parameters load_state_dict train eval requires_grad_")
CHOOSE_THE_DEVICE = _names("set_device init_process_group")

OPTIMIZERS = _names("SGD Adam AdamW Adamax Adadelta Adagrad Adafactor ASGD LBFGS NAdam RAdam RMSprop Rprop SparseAdam")
SCHEDULERS = _names("""
    LambdaLR MultiplicativeLR StepLR MultiStepLR ConstantLR LinearLR ExponentialLR SequentialLR CosineAnnealingLR
    ReduceLROnPlateau CyclicLR CosineAnnealingWarmRestarts OneCycleLR PolynomialLR
""")

# What raises on a machine with no GPU, in torch.cuda.
NEED_A_GPU = _names("""
    synchronize set_device current_device get_rng_state get_device_name get_device_properties
    get_device_capability reset_peak_memory_stats reset_max_memory_allocated mem_get_info Stream
""")
COLLECTIVES = _names("all_reduce all_gather all_gather_into_tensor all_gather_object broadcast reduce gather barrier")

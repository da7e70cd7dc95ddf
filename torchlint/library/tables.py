"""What torch's functions, methods and layers do with devices. Tests hold these against the installed torch."""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Factories, by where their number of dimensions comes from.
SIZED_FACTORIES = _names("zeros ones empty rand randn")
RANKED_FACTORIES = {"arange": 1, "linspace": 1, "logspace": 1, "randperm": 1, "eye": 2, "hann_window": 1}
SHAPE_ARGUMENT = {"full": 0, "randint": -1}
LIKE_FACTORIES = _names("zeros_like ones_like empty_like rand_like randn_like full_like randint_like")
NEW_METHODS = _names("new_zeros new_ones new_empty new_full")
LEGACY_TYPES = _names("Tensor FloatTensor DoubleTensor HalfTensor LongTensor IntTensor ByteTensor BoolTensor")

# Operations on one tensor, whose result is on its device.
KEEPS_SHAPE = _names("""
    abs neg sqrt rsqrt exp log log2 log10 log1p sin cos tanh sigmoid relu softmax log_softmax square sign round floor
    ceil clamp clip clone detach contiguous long int bool byte short t transpose permute flip roll tril triu cumsum
    cumprod argsort requires_grad_ normal_ uniform_ fill_ zero_ pin_memory
""")
ADDS_DIMENSION = _names("unsqueeze")
RESHAPES = _names("view reshape flatten expand repeat repeat_interleave unfold")
REDUCES = _names("sum mean prod std var norm argmax argmin any all squeeze amax amin")
SPLITS = _names("split chunk")
FUNCTIONAL_KEEPS_SHAPE = _names("""
    relu gelu silu elu leaky_relu softplus sigmoid tanh softmax log_softmax dropout normalize pad interpolate one_hot
    max_pool1d max_pool2d avg_pool1d avg_pool2d adaptive_avg_pool2d logsigmoid
""")

# Operations whose tensors must share a device. A pointwise one also accepts a 0-dim tensor from the CPU.
POINTWISE = _names("add sub mul div pow maximum minimum eq ne lt le gt ge logical_and logical_or add_ sub_ mul_ div_")
STRICT = _names("matmul mm bmm mv dot")
JOINS = _names("cat concat stack hstack vstack")
FUNCTIONAL_STRICT = _names("linear conv1d conv2d conv3d embedding")
FUNCTIONAL_POINTWISE_LOSSES = _names(
    "mse_loss l1_loss smooth_l1_loss huber_loss binary_cross_entropy_with_logits kl_div"
)
FUNCTIONAL_STRICT_LOSSES = _names("cross_entropy nll_loss binary_cross_entropy")

# torch.nn
WEIGHTED_LAYERS = _names("""
    Linear Bilinear Conv1d Conv2d Conv3d ConvTranspose1d ConvTranspose2d ConvTranspose3d Embedding EmbeddingBag
    BatchNorm1d BatchNorm2d BatchNorm3d LayerNorm GroupNorm PReLU RNNCell GRUCell TransformerEncoderLayer
    TransformerDecoderLayer Transformer
""")
PAIR_RETURNING_LAYERS = _names("RNN GRU LSTM MultiheadAttention")
PLAIN_LAYERS = _names("""
    ReLU ReLU6 LeakyReLU GELU SiLU ELU SELU Mish Tanh Sigmoid Softplus Softmax LogSoftmax Hardswish Identity Flatten
    Unflatten Dropout Dropout1d Dropout2d Dropout3d MaxPool1d MaxPool2d MaxPool3d AvgPool1d AvgPool2d AvgPool3d
    AdaptiveAvgPool1d AdaptiveAvgPool2d AdaptiveAvgPool3d AdaptiveMaxPool2d Upsample PixelShuffle ZeroPad2d
    ReflectionPad2d
""")
LOSS_LAYERS = _names(
    "MSELoss L1Loss SmoothL1Loss HuberLoss BCEWithLogitsLoss KLDivLoss CrossEntropyLoss NLLLoss BCELoss"
)
STRICT_LOSS_LAYERS = _names("CrossEntropyLoss NLLLoss BCELoss")
CONTAINERS = _names("Sequential ModuleList ModuleDict ParameterList ParameterDict")

# Methods of nn.Module and of transformers' models that move nothing.
RETURNS_THE_MODULE = _names("train eval requires_grad_ apply share_memory")
LEAVES_THE_MODULE = _names("""
    __init__ zero_grad state_dict compile extra_repr register_forward_hook register_forward_pre_hook
    register_full_backward_hook flatten_parameters reset_parameters post_init init_weights tie_weights save_pretrained
    push_to_hub resize_token_embeddings gradient_checkpointing_enable gradient_checkpointing_disable
    enable_input_require_grads print_trainable_parameters get_memory_footprint num_parameters set_adapter
""")

# What a model's move may be hoisted past, and what it may not.
SAME_ON_ANY_DEVICE = _names("parameters named_parameters load_state_dict train eval requires_grad_")
CHOOSE_THE_DEVICE = _names("set_device init_process_group")

OPTIMIZERS = _names("SGD Adam AdamW Adamax Adadelta Adagrad Adafactor ASGD LBFGS NAdam RAdam RMSprop Rprop SparseAdam")

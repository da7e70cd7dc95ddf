"""Errors of transformers and peft, and of changes in any library."""

from torchlint.diagnosis.known_errors.entry import KnownError

ERRORS = (
    KnownError(
        "no-pad-token",
        r"Asking to pad but the tokenizer does not have a padding token"
        r"|Cannot handle batch sizes > 1 if no padding token is defined",
        "a batch is padded, and the tokenizer or the model's configuration has no pad token",
        "set `tokenizer.pad_token = tokenizer.eos_token`, and for a classifier `model.config.pad_token_id` too",
        earlier="missing-pad-token",
        means="missing-pad-token",
    ),
    KnownError(
        "no-loss",
        r"The model did not return a loss from the inputs|'NoneType' object has no attribute 'backward'",
        "the model gave no loss, as when it gets no `labels` or has no head",
        "pass `labels`, or use a collator that makes them; a function that computes the loss must return it",
        earlier="loss-without-labels",
        means="loss-without-labels",
    ),
    KnownError(
        "lora-targets",
        r"Target modules .* not found in the base model|Please specify target_modules",
        "LoRA is given no names of layers to adapt, or none that this model has",
        'take the names from `model.named_modules()`, or pass `target_modules="all-linear"`',
        earlier="unknown-lora-target",
        calls="get_peft_model add_adapter",
        means="unknown-lora-target",
    ),
    KnownError(
        "encoding-as-ids",
        r"must be Tensor, not BatchEncoding|\AAttributeError\Z",
        "a tokenizer's whole output is given where a tensor of ids is expected",
        "unpack it, as in `model.generate(**inputs)`",
        here="encoding-as-ids",
        within=r"(?s)tokenization_utils_base\.py __getattr__\Z|torch/nn/functional\.py embedding",
    ),
    # Any library raises these, so they are known only where a rule has a finding.
    KnownError(
        "missing-module-attribute",
        r"object has no attribute '(device|module)'",
        "`.device` or `.module` is read from a plain module",
        "take the device from a parameter, and use `.module` only on a wrapper",
        here="missing-module-attribute",
        needs_a_rule=True,
    ),
    KnownError(
        "changed-api",
        r"unexpected keyword argument|module '\S+' has no attribute|cannot import name|No module named"
        r"|is now removed",
        "the installed release of a library lacks this name or argument",
        "use its replacement, or the release that the code was written for",
        here="removed-api unavailable-api unknown-keyword deprecated-api",
        needs_a_rule=True,
    ),
)

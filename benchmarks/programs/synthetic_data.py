"""Makes a tiny data set or a random model, in the layout that a program reads: `synthetic_data.py KIND FOLDER`.

It runs in the programs' environment. The model libraries are imported where they are used, since each takes seconds.
"""

import json
import pickle
import struct
import sys
from pathlib import Path

import numpy as np
from PIL import Image

WORDS = "the a cat dog bird sees likes finds follows small large red green house tree river near under and".split()
random = np.random.default_rng(0)


def sentence():
    return " ".join(random.choice(WORDS, random.integers(6, 14)))


def write_image(file):
    file.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(random.integers(256, size=(8, 8, 3), dtype=np.uint8)).resize((64, 64)).save(file)


def write_records(folder, record, **sizes):
    for split, size in sizes.items():
        (folder / f"{split}.jsonl").write_text("".join(json.dumps(record()) + "\n" for _ in range(size)))


def mnist(folder):
    """Each digit is a noisy pattern of its own, so that there is something to learn."""
    raw = folder / "MNIST" / "raw"
    raw.mkdir(parents=True)
    patterns = random.integers(192, size=(10, 28, 28))
    for split, size in (("train", 512), ("t10k", 128)):
        labels = random.integers(10, size=size)
        images = patterns[labels] + random.integers(64, size=(size, 28, 28))
        for name, array in (("images", images), ("labels", labels)):
            header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
            (raw / f"{split}-{name}-idx{array.ndim}-ubyte").write_bytes(header + array.astype(np.uint8).tobytes())


def image_folder(folder):
    for number in range(24):
        write_image(folder / "train" / ("cat", "dog")[number % 2] / f"{number}.jpg")


def pets(folder):
    """Images with their label in the file's name, as Oxford-IIIT Pet has them."""
    for number in range(10):
        write_image(folder / f"{('cat', 'dog')[number % 2]}_{number}.jpg")


def text(folder):
    for split, size in (("train", 400), ("valid", 60), ("test", 60)):
        (folder / f"{split}.txt").write_text("".join(sentence() + "\n" for _ in range(size)))


def token_ids(folder):
    """What nanoGPT's prepare.py leaves."""
    for split in ("train", "val"):
        random.integers(65, size=4096, dtype=np.uint16).tofile(folder / f"{split}.bin")
    (folder / "meta.pkl").write_bytes(pickle.dumps({"vocab_size": 65}))


def wikitext(folder):
    write_records(folder, lambda: {"text": sentence()}, train=500, validation=64)
    files = [{"split": split, "path": f"{split}.jsonl"} for split in ("train", "validation")]
    card = {"configs": [{"config_name": "wikitext-2-v1", "data_files": files}]}
    (folder / "README.md").write_text(f"---\n{json.dumps(card)}\n---\n")


def instructions(folder):
    write_records(folder, lambda: {"instruction": sentence(), "output": sentence()}, train=40)


def conversations(folder):
    def conversation():
        return {"messages": [{"role": role, "content": sentence()} for role in ("user", "assistant")]}

    write_records(folder, conversation, train=48, test=8)


def preferences(folder):
    write_records(folder, lambda: {key: f" {sentence()}" for key in ("prompt", "chosen", "rejected")}, train=48, test=8)


def llama(folder):
    from tokenizers import ByteLevelBPETokenizer
    from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast, set_seed

    set_seed(0)
    pieces = ByteLevelBPETokenizer()
    pieces.train_from_iterator([sentence() for _ in range(200)], special_tokens=["<pad>", "<s>", "</s>"])
    pieces.save(str(folder / "tokenizer.json"))
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_file=str(folder / "tokenizer.json"), pad_token="<pad>", bos_token="<s>", eos_token="</s>"
    )
    tokenizer.chat_template = (
        "{% for message in messages %}{{ message.role }}: {{ message.content }}{{ eos_token }}{% endfor %}"
        "{% if add_generation_prompt %}assistant:{% endif %}"
    )
    tokenizer.save_pretrained(folder)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), pad_token_id=0, **sizes)).save_pretrained(folder)


def unet_config(folder):
    config = {
        "sample_size": 16,
        "layers_per_block": 1,
        "block_out_channels": [32, 32],
        "down_block_types": ["DownBlock2D", "AttnDownBlock2D"],
        "up_block_types": ["AttnUpBlock2D", "UpBlock2D"],
    }
    (folder / "config.json").write_text(json.dumps(config))


def resnet50d_cache(folder):
    """A Hub cache with random weights, for a program that names its model in its code."""
    import timm
    from safetensors.torch import save_file

    model, revision = timm.create_model("resnet50d"), "0" * 40
    repository = folder / f"models--{model.pretrained_cfg['hf_hub_id'].replace('/', '--')}"
    (repository / "snapshots" / revision).mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(revision)
    save_file(model.state_dict(), repository / "snapshots" / revision / "model.safetensors")


DATA_SETS = (mnist, image_folder, pets, text, token_ids, wikitext, instructions, conversations, preferences)
MODELS = (llama, unet_config, resnet50d_cache)

if __name__ == "__main__":
    kind, target = sys.argv[1:]
    {make.__name__: make for make in (*DATA_SETS, *MODELS)}[kind](Path(target))

"""Converts a SmolLM2 checkpoint to GGUF: convert.py CHECKPOINT_DIR OUTPUT.

conda-forge's llama.cpp comes without its converter, which needs PyTorch. For one known
architecture, converting is only renaming tensors and reordering rows, so the standard library does.
"""

import json
import struct
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

Value = bool | int | float | str | list[int] | list[str]

ALIGNMENT_BYTES = 32
GGUF_VERSION = 3
VALUE_TYPES: dict[type, int] = {int: 4, float: 6, bool: 7, str: 8, list: 9}
INT32 = 5
TENSOR_F32, TENSOR_BF16 = 0, 30
TOKEN_NORMAL, TOKEN_CONTROL = 1, 3

TENSOR_NAMES = {
    "embed_tokens": "token_embd",
    "norm": "output_norm",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "q_proj": "attn_q",
    "k_proj": "attn_k",
    "v_proj": "attn_v",
    "o_proj": "attn_output",
    "gate_proj": "ffn_gate",
    "up_proj": "ffn_up",
    "down_proj": "ffn_down",
}


@dataclass
class Tensor:
    name: str
    shape: list[int]
    start: int
    size: int

    @property
    def widened(self) -> bool:
        """llama.cpp wants the norms, which are the only vectors, as 32-bit floats."""
        return len(self.shape) == 1


def read_index(weights: BinaryIO) -> list[Tensor]:
    (length,) = struct.unpack("<Q", weights.read(8))
    index = json.loads(weights.read(length))
    index.pop("__metadata__", None)
    tensors = []
    for key, entry in index.items():
        if entry["dtype"] != "BF16":
            sys.exit(f"{key} is {entry['dtype']}, and only BF16 can be converted")
        parts = key.split(".")
        block = f"blk.{parts[2]}." if parts[1] == "layers" else ""
        start, end = entry["data_offsets"]
        name = f"{block}{TENSOR_NAMES[parts[-2]]}.weight"
        tensors.append(Tensor(name, entry["shape"], 8 + length + start, end - start))
    return tensors


def metadata(config: dict[str, Any], tokenizer: dict[str, Any]) -> dict[str, Value]:
    ids = tokenizer["model"]["vocab"]
    tokens = sorted(ids, key=ids.get)
    control = {token["content"] for token in tokenizer["added_tokens"]}
    return {
        "general.architecture": "llama",
        "llama.block_count": config["num_hidden_layers"],
        "llama.context_length": config["max_position_embeddings"],
        "llama.embedding_length": config["hidden_size"],
        "llama.feed_forward_length": config["intermediate_size"],
        "llama.attention.head_count": config["num_attention_heads"],
        "llama.attention.head_count_kv": config["num_key_value_heads"],
        "llama.attention.layer_norm_rms_epsilon": config["rms_norm_eps"],
        "llama.rope.freq_base": float(config["rope_theta"]),
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "smollm",
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": [
            TOKEN_CONTROL if token in control else TOKEN_NORMAL for token in tokens
        ],
        "tokenizer.ggml.merges": tokenizer["model"]["merges"],
        "tokenizer.ggml.bos_token_id": config["bos_token_id"],
        "tokenizer.ggml.eos_token_id": config["eos_token_id"],
        "tokenizer.ggml.add_bos_token": False,
    }


def encode(value: Value) -> bytes:
    if isinstance(value, str):
        return struct.pack("<Q", len(value.encode())) + value.encode()
    if isinstance(value, list):
        item_type = VALUE_TYPES[str] if isinstance(value[0], str) else INT32
        return struct.pack("<IQ", item_type, len(value)) + b"".join(map(encode, value))
    return struct.pack({bool: "<?", int: "<I", float: "<f"}[type(value)], value)


def header(values: dict[str, Value], tensors: list[Tensor]) -> bytes:
    out = b"GGUF" + struct.pack("<IQQ", GGUF_VERSION, len(tensors), len(values))
    for key, value in values.items():
        out += encode(key) + struct.pack("<I", VALUE_TYPES[type(value)]) + encode(value)
    offset = 0
    for tensor in tensors:
        rank = len(tensor.shape)
        kind = TENSOR_F32 if tensor.widened else TENSOR_BF16
        out += encode(tensor.name)
        out += struct.pack(f"<I{rank}QIQ", rank, *reversed(tensor.shape), kind, offset)
        offset += tensor.size * (2 if tensor.widened else 1)
        offset += -offset % ALIGNMENT_BYTES
    return out


def widen(data: bytes) -> bytes:
    """A bfloat16 is the upper half of a float32."""
    return b"".join(b"\0\0" + data[at : at + 2] for at in range(0, len(data), 2))


def interleave(data: bytes, row_count: int, head_rows: int) -> bytes:
    """Transformers rotates a head's first half with its second; llama.cpp rotates neighbours."""
    width = len(data) // row_count
    order = (
        head + pair + half
        for head in range(0, row_count, head_rows)
        for pair in range(head_rows // 2)
        for half in (0, head_rows // 2)
    )
    return b"".join(data[row * width : (row + 1) * width] for row in order)


def convert(checkpoint: Path, output: Path) -> None:
    config = json.loads((checkpoint / "config.json").read_bytes())
    tokenizer = json.loads((checkpoint / "tokenizer.json").read_bytes())
    head_rows = config["hidden_size"] // config["num_attention_heads"]
    with (checkpoint / "model.safetensors").open("rb") as weights, output.open("wb") as out:
        tensors = read_index(weights)
        out.write(header(metadata(config, tokenizer), tensors))
        for tensor in tensors:
            weights.seek(tensor.start)
            data = weights.read(tensor.size)
            if tensor.widened:
                data = widen(data)
            elif tensor.name.endswith(("attn_q.weight", "attn_k.weight")):
                data = interleave(data, tensor.shape[0], head_rows)
            out.write(bytes(-out.tell() % ALIGNMENT_BYTES))
            out.write(data)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    convert(Path(sys.argv[1]), Path(sys.argv[2]))

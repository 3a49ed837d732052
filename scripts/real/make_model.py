"""Download SmolLM2-360M-Instruct and write it as an 8-bit GGUF file: make_model.py OUTPUT.

The model is by Hugging Face, under the Apache 2.0 licence. conda-forge's llama.cpp comes without
a converter, and the upstream one needs PyTorch.
"""

import json
import sys
import tempfile
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401  (teaches numpy the bfloat16 that the weights are stored in)
import numpy as np
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file

REPOSITORY = "HuggingFaceTB/SmolLM2-360M-Instruct"
REVISION = "a10cc1512eabd3dde888204e902eca88bddb4951"
FILES = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]


def describe_shape(writer: gguf.GGUFWriter, config: dict) -> None:
    setters = {
        "hidden_size": writer.add_embedding_length,
        "intermediate_size": writer.add_feed_forward_length,
        "max_position_embeddings": writer.add_context_length,
        "num_attention_heads": writer.add_head_count,
        "num_hidden_layers": writer.add_block_count,
        "num_key_value_heads": writer.add_head_count_kv,
        "rms_norm_eps": writer.add_layer_norm_rms_eps,
        "rope_theta": writer.add_rope_freq_base,
    }
    for key, setter in setters.items():
        setter(config[key])


def describe_tokenizer(writer: gguf.GGUFWriter, source: Path) -> None:
    tokenizer = json.loads((source / "tokenizer.json").read_bytes())
    spelling = {number: token for token, number in tokenizer["model"]["vocab"].items()}
    kinds = [gguf.TokenType.NORMAL] * len(spelling)
    for added in tokenizer["added_tokens"]:
        kinds[added["id"]] = gguf.TokenType.CONTROL

    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([spelling[number] for number in range(len(spelling))])
    writer.add_token_types(kinds)
    writer.add_add_bos_token(False)
    gguf.SpecialVocab(source, load_merges=True).add_to_gguf(writer)


def interleave_halves(matrix: np.ndarray, head_size: int) -> np.ndarray:
    """Transformers rotates row i of a head with row i + half; llama.cpp rotates neighbours."""
    within_head = np.arange(head_size).reshape(2, -1).T.ravel()
    head_starts = np.arange(0, len(matrix), head_size)
    return matrix[np.add.outer(head_starts, within_head).ravel()]


def add_weights(writer: gguf.GGUFWriter, source: Path, config: dict) -> None:
    names = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    for key, stored in load_file(source / "model.safetensors").items():
        layer = key.removesuffix(".weight")
        weights = stored.astype(np.float32)
        if layer.endswith(("q_proj", "k_proj")):
            weights = interleave_halves(weights, head_size)
        is_matrix = weights.ndim == 2
        kind = gguf.GGMLQuantizationType["Q8_0" if is_matrix else "F32"]
        writer.add_tensor(f"{names[layer]}.weight", gguf.quantize(weights, kind), raw_dtype=kind)


def main(output: Path) -> None:
    writer = gguf.GGUFWriter(output, arch="llama")
    with tempfile.TemporaryDirectory(dir=output.parent) as folder:
        source = Path(folder)
        snapshot_download(
            REPOSITORY, revision=REVISION, allow_patterns=FILES, local_dir=source, token=False
        )
        config = json.loads((source / "config.json").read_bytes())
        describe_shape(writer, config)
        describe_tokenizer(writer, source)
        add_weights(writer, source, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main(Path(sys.argv[1]))

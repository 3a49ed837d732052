"""Download all-MiniLM-L6-v2 and write it as a GGUF file: make_embedding_model.py OUTPUT.

The model is by Sentence Transformers, under the Apache 2.0 licence. It is a BERT of 22 million
weights, whose vector for a text is the mean over its tokens.
"""

import json
import sys
import tempfile
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file

REPOSITORY = "sentence-transformers/all-MiniLM-L6-v2"
REVISION = "1110a243fdf4706b3f48f1d95db1a4f5529b4d41"
FILES = ["config.json", "vocab.txt", "model.safetensors"]


def describe_shape(writer: gguf.GGUFWriter, config: dict) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_layer_norm_eps(config["layer_norm_eps"])
    writer.add_token_type_count(config["type_vocab_size"])
    writer.add_causal_attention(False)
    writer.add_pooling_type(gguf.PoolingType.MEAN)


def respelt(token: str, marks: set[str]) -> str:
    """BERT marks the pieces that go on with a word, and llama.cpp those that start one."""
    if token in marks:
        return token
    return token[2:] if token.startswith("##") else f"\u2581{token}"


def describe_tokenizer(writer: gguf.GGUFWriter, tokens: list[str]) -> None:
    setters = {
        "[CLS]": [writer.add_bos_token_id],
        "[SEP]": [writer.add_eos_token_id, writer.add_sep_token_id],
        "[UNK]": [writer.add_unk_token_id],
        "[PAD]": [writer.add_pad_token_id],
        "[MASK]": [writer.add_mask_token_id],
    }
    kinds = [gguf.TokenType.NORMAL] * len(tokens)
    for mark, each in setters.items():
        kinds[tokens.index(mark)] = gguf.TokenType.CONTROL
        for setter in each:
            setter(tokens.index(mark))
    writer.add_tokenizer_model("bert")
    writer.add_token_list([respelt(token, set(setters)) for token in tokens])
    writer.add_token_types(kinds)


def add_weights(writer: gguf.GGUFWriter, source: Path, config: dict) -> None:
    names = gguf.TensorNameMap(gguf.MODEL_ARCH.BERT, config["num_hidden_layers"])
    for key, weights in load_file(source / "model.safetensors").items():
        layer, _, kind = key.rpartition(".")
        if kind != "position_ids" and not layer.startswith("pooler"):
            writer.add_tensor(f"{names[layer]}.{kind}", weights.astype(np.float32))


def main(output: Path) -> None:
    writer = gguf.GGUFWriter(output, arch="bert")
    with tempfile.TemporaryDirectory(dir=output.parent) as folder:
        source = Path(folder)
        snapshot_download(
            REPOSITORY, revision=REVISION, allow_patterns=FILES, local_dir=source, token=False
        )
        config = json.loads((source / "config.json").read_bytes())
        describe_shape(writer, config)
        describe_tokenizer(writer, (source / "vocab.txt").read_text("utf-8").split("\n")[:-1])
        add_weights(writer, source, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main(Path(sys.argv[1]))

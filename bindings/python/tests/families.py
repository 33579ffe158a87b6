"""A tiny model, with random weights, of each family whose experts are on transformers' interface."""

import importlib
import inspect
from pathlib import Path
from typing import Any

import torch
import transformers

VOCABULARY = 96

# Every family has its own names for these. A configuration gets those that it knows.
_SIZES: dict[str, Any] = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "head_dim": 16,
    "num_attention_heads": 4,
    "num_key_value_heads": 4,
    "num_hidden_layers": 2,
    "first_k_dense_replace": 1,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "initializer_range": 0.2,  # large enough that activations bend and meet their limits
    **dict.fromkeys(("num_experts", "num_local_experts", "n_routed_experts", "moe_num_experts"), 8),
    **dict.fromkeys(("num_experts_per_tok", "num_experts_per_token", "moe_k", "moe_topk", "top_k_experts"), 2),
    **dict.fromkeys(("n_group", "topk_group"), 1),
    **dict.fromkeys(("intermediate_size", "ffn_hidden_size", "shared_intermediate_size"), 48),
    **dict.fromkeys(("moe_intermediate_size", "expert_ffn_hidden_size", "shared_expert_intermediate_size"), 32),
    **dict.fromkeys(("q_lora_rank", "kv_lora_rank", "qk_rope_head_dim", "qk_nope_head_dim", "v_head_dim"), 16),
    **dict.fromkeys(("swa_head_dim", "linear_head_dim", "linear_key_head_dim", "linear_value_head_dim"), 16),
    **dict.fromkeys(("swa_num_attention_heads", "swa_num_key_value_heads", "linear_num_heads"), 4),
    **dict.fromkeys(("vocab_size_per_layer_input", "unpadded_vocab_size"), VOCABULARY),
    **dict.fromkeys(("first_dense_intermediate_size", "moe_hidden_size", "moe_shared_expert_intermediate_size"), 32),
    **dict.fromkeys(("mamba_d_state", "ssm_state_size", "mamba_chunk_size", "chunk_size"), 8),
    **dict.fromkeys(("mamba_num_heads", "mamba_n_heads", "mamba_head_dim"), 8),
    "mlp_layer_types": ["dense", "sparse"],
}
_EXCEPTIONS: dict[str, dict[str, Any]] = {
    "deepseek_v4": {"mlp_layer_types": ["hash_moe", "moe"]},
    "dots1": {"n_shared_experts": 1},
    "ernie4_5_vl_moe": {
        "moe_intermediate_size": [32, 32],
        "head_dim": 128,
        "hidden_size": 128,
        "num_attention_heads": 1,
        "num_key_value_heads": 1,
    },
    "flint": {"mlp_only_layers": [0]},
    "gemma4": {"enable_moe_block": True},
    "glm4v_moe": {"head_dim": 128},
    "glm5_next": {"qk_rope_head_dim": 0},
    "hy_v4_vl": {"qk_rope_head_dim": 64},
    "inkling2_loop": {
        "num_hidden_layers": 3,
        "loop_layer_index_start": 1,
        "loop_layer_index_end": 2,
        "n_layers_per_attn_res_block": 1,
    },
    "kolibri1_1": {"index_num_heads": 1, "mlp_only_layers": [0]},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"], "num_dense_layers": 1},
    "longcat_flash": {"num_layers": 1, "zero_expert_num": 4},
    "mimo_v2_flash": {"num_key_value_heads": 2, "head_dim": 48},
    "step3p7": {"swiglu_limits": [0.0, 1.5], "sliding_window": 8},
    "zaya": {"num_experts_per_tok": 1},
}


def _source(family: str) -> Path:
    return Path(transformers.__file__).parent / "models" / family / f"modeling_{family}.py"


FAMILIES = [
    folder.name
    for folder in sorted(_source("any").parents[1].iterdir())
    if _source(folder.name).exists() and "@use_experts_implementation" in _source(folder.name).read_text()
]


def _model_class(family: str) -> Any:
    """The family's model of text alone, with a head if it has one."""
    module = importlib.import_module(f"transformers.models.{family}.modeling_{family}")
    names = [name for name in module.__all__ if "PreTrained" not in name]
    for ending in ("ForCausalLM", "TextModel", "Model"):
        for name in names:
            if name.endswith(ending):
                return getattr(module, name)
    raise LookupError(f"{family} has no model of text")


def tiny_model(family: str, device: str = "cpu", **fields: Any) -> Any:
    kind = _model_class(family)
    known = inspect.signature(kind.config_class).parameters
    sizes = {name: value for name, value in _SIZES.items() if name in known}
    torch.manual_seed(0)
    model = kind._from_config(kind.config_class(**sizes | _EXCEPTIONS.get(family, {}) | fields), dtype=torch.bfloat16)
    for experts in experts_of(model):
        for parameter in experts.parameters():  # Some families leave these empty, or their biases zero.
            torch.nn.init.normal_(parameter, std=0.3)
    return model.to(device).eval()


def experts_of(model: Any) -> list[Any]:
    return [module for module in model.modules() if hasattr(module, "is_concatenated")]

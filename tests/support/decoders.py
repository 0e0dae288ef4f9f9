"""Tiny decoders, with tokenizers that add no end token, and tiny encoders from unlisted families."""

from string import ascii_lowercase

from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers import PreTrainedTokenizerFast, Qwen2Tokenizer

from foldwise.backbones.families import DECODER_TYPES
from tests.support.tiny_models import VOCABULARY, save_backbone

START_ID = VOCABULARY.index("[CLS]")
END_ID = VOCABULARY.index("[SEP]")
# The windows are shorter than the test sequences, and the soft cap is low enough to change the scores.
WINDOWS = {"sliding_window": 6, "layer_types": ["sliding_attention", "full_attention"]}
DECODER_CONFIGS = {
    "mistral": {"sliding_window": 6},
    "qwen2": WINDOWS | {"use_sliding_window": True},
    "gemma2": WINDOWS | {"attn_logit_softcapping": 0.1, "query_pre_attn_scalar": 4, "final_logit_softcapping": 1.0},
    "gemma3_text": WINDOWS,
    "smollm3": {"no_rope_layers": [1, 0]},
}
UNLISTED_CONFIGS = {
    "albert": {"embedding_size": 8},
    "camembert": {},
    "roformer": {},
    "t5": {"d_kv": 8, "d_ff": 32},
    "gpt2": {},
}


def save_tiny_model(directory, model_type="llama", has_start_token=False):
    """Save a model of any type in `DECODER_TYPES`, `UNLISTED_CONFIGS` or `FAMILIES`."""
    if model_type not in DECODER_TYPES:
        return save_backbone(directory, model_type, **UNLISTED_CONFIGS.get(model_type, {}))
    sizes = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 4, "tie_word_embeddings": True}
    token_ids = {"bos_token_id": START_ID, "eos_token_id": END_ID}
    save_backbone(directory, model_type, **sizes, **token_ids, **DECODER_CONFIGS.get(model_type, {}))
    if model_type == "qwen2":  # AutoTokenizer always builds a byte-level BPE for this type.
        characters = ["<|endoftext|>", *ascii_lowercase, *".ĠĊ"]
        Qwen2Tokenizer({token: index for index, token in enumerate(characters)}, []).save_pretrained(directory)
        return directory
    tokenizer = Tokenizer(models.WordLevel({word: index for index, word in enumerate(VOCABULARY)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    if has_start_token:
        tokenizer.post_processor = processors.TemplateProcessing("[CLS] $A", "[CLS] $A [CLS] $B", [("[CLS]", START_ID)])
    special_tokens = {"bos_token": "[CLS]", "eos_token": "[SEP]", "unk_token": "[UNK]"}
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, **special_tokens).save_pretrained(directory)
    return directory

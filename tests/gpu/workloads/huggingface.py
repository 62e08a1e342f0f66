"""Hugging Face models, built from small configurations with random weights, in bf16."""

import harness
import torch
import transformers
from torch.nn.attention import SDPBackend, sdpa_kernel

VOCABULARY = 4096
SIZES = dict(vocab_size=VOCABULARY, hidden_size=512, intermediate_size=1024, num_hidden_layers=2, num_attention_heads=8)
DECODER = SIZES | dict(num_key_value_heads=2, pad_token_id=0, eos_token_id=None)
# Left to itself, PyTorch may take cuDNN's attention, which is never counted.
ATTENTION = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]

torch.use_deterministic_algorithms(True)
torch.utils.deterministic.fill_uninitialized_memory = False


def build(model_class, config):
    torch.manual_seed(0)
    with torch.device("cuda"):
        return model_class(config).to(torch.bfloat16)


def tokens(batch, length):
    return torch.randint(1, VOCABULARY, (batch, length), device="cuda")


def train(model, batch, **inputs):
    optimiser = torch.optim.AdamW(model.parameters(), fused=True)
    with sdpa_kernel(ATTENTION):
        loss = model(input_ids=batch, labels=batch, **inputs).loss
    loss.backward()
    optimiser.step()
    return loss, torch.nn.utils.parameters_to_vector(model.parameters())


def generate(model):
    prompt = tokens(4, 64)
    with sdpa_kernel(ATTENTION):
        result = model.eval().generate(
            prompt,
            attention_mask=torch.ones_like(prompt),
            max_new_tokens=4,
            do_sample=False,
            output_logits=True,
            return_dict_in_generate=True,
        )
    return result.sequences, *result.logits


def llama():
    return build(transformers.LlamaForCausalLM, transformers.LlamaConfig(**DECODER))


def mixtral():
    return build(transformers.MixtralForCausalLM, transformers.MixtralConfig(**DECODER, num_local_experts=4))


def padded_bert():
    model = build(transformers.BertForMaskedLM, transformers.BertConfig(**SIZES))
    lengths = torch.arange(32, 257, 32, device="cuda")
    return train(model, tokens(8, 256), attention_mask=torch.arange(256, device="cuda") < lengths[:, None])


def steps():
    yield "llama_step", lambda: train(llama(), tokens(8, 512))
    yield "llama_generation", lambda: generate(llama())
    yield "bert_step", padded_bert
    yield "mixtral_step", lambda: train(mixtral(), tokens(4, 256))
    yield "mixtral_generation", lambda: generate(mixtral())


harness.run(steps)

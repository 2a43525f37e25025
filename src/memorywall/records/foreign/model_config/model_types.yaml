# For each `model_type`, what its files leave unsaid. An entry has all that the one it is `like` has.
# Keys in lower case are Hugging Face's, with its defaults. Those in capitals are features that no key states:
#   LAYERS     which kind of attention each layer has, where a file has no `layer_types`
#   NORMS      in each block. With NORM_BIAS, each has a bias too.
#   PARALLEL   attention and the MLP read the same input
#   UNGATED    the MLP has two matrices, not three
#   NAMES      its own names for the keys that other types share
#   EXPERTS    the module that holds them. MLP and SHARED are those of the MLP and of the shared expert.

gpt2: {n_embd: 768, n_head: 12, n_layer: 12, n_positions: 1024, vocab_size: 50257, tie_word_embeddings: true}

llama:
  {hidden_size: 4096, intermediate_size: 11008, num_hidden_layers: 32, num_attention_heads: 32, vocab_size: 32000,
   max_position_embeddings: 2048, use_sliding_window: true, enable_moe_block: true, use_qk_norm: true, NORMS: 2, MLP: mlp}
llava: {like: llama}
llama4:
  {like: llama, hidden_size: 5120, intermediate_size: 8192, intermediate_size_mlp: 16384, num_hidden_layers: 48,
   num_attention_heads: 40, num_key_value_heads: 8, head_dim: 128, vocab_size: 202048, max_position_embeddings: 131072,
   num_local_experts: 16, num_experts_per_tok: 1, n_shared_experts: 1, attention_chunk_size: 8192, no_rope_layer_interval: 4,
   LAYERS: chunked between, DENSE_WIDTH: intermediate_size_mlp,
   MLP: feed_forward, EXPERTS: feed_forward.experts, SHARED: feed_forward.shared_expert}

mistral:
  {like: llama, intermediate_size: 14336, num_key_value_heads: 8, max_position_embeddings: 131072, sliding_window: 4096,
   LAYERS: sliding}
ministral: {like: mistral}
ministral3:
  {like: mistral, num_hidden_layers: 34, head_dim: 128, vocab_size: 131072, max_position_embeddings: 262144, sliding_window: null}
mixtral: {like: mistral, sliding_window: null, num_local_experts: 8, num_experts_per_tok: 2, EXPERTS: block_sparse_moe.experts}

phi3:
  {like: llama, hidden_size: 3072, intermediate_size: 8192, vocab_size: 32064, max_position_embeddings: 4096, LAYERS: sliding}
phi3_v: {like: phi3}
phi4mm: {like: phi3}
phi4_multimodal: {like: phi3, num_key_value_heads: 8, vocab_size: 200064, max_position_embeddings: 131072}
phimoe: {like: mixtral, intermediate_size: 6400, vocab_size: 32064, num_local_experts: 16, NORM_BIAS: true}

olmoe:
  {like: llama, hidden_size: 2048, intermediate_size: 2048, num_hidden_layers: 16, num_attention_heads: 16, vocab_size: 50304,
   max_position_embeddings: 4096, num_experts: 64, num_experts_per_tok: 8, QK_NORM: all, EXPERTS: mlp.experts}

qwen2:
  {like: llama, intermediate_size: 22016, num_key_value_heads: 32, vocab_size: 151936, max_position_embeddings: 32768,
   qkv_bias: true, use_sliding_window: false, sliding_window: 4096, max_window_layers: 28, LAYERS: sliding late}
qwen2_vl:
  {like: qwen2, hidden_size: 8192, intermediate_size: 29568, num_hidden_layers: 80, num_attention_heads: 64,
   num_key_value_heads: 8, vocab_size: 152064, max_window_layers: 80}
qwen2_5_vl: {like: qwen2_vl}
qwen2_5_omni:
  {like: qwen2, hidden_size: 3584, intermediate_size: 18944, num_hidden_layers: 28, num_attention_heads: 28,
   num_key_value_heads: 4, vocab_size: 152064}
qwen2_moe:
  {like: qwen2, hidden_size: 2048, intermediate_size: 5632, num_hidden_layers: 24, num_attention_heads: 16,
   num_key_value_heads: 16, num_experts: 60, num_experts_per_tok: 4, moe_intermediate_size: 1408,
   shared_expert_intermediate_size: 5632, LAYERS: sliding early, EXPERTS: mlp.experts, SHARED: mlp.shared_expert, SHARED_GATE: true}
qwen3: {like: qwen2, head_dim: 128, qkv_bias: false, QK_NORM: head}
qwen3_vl: {like: qwen3, max_position_embeddings: 128000}
qwen3_moe:
  {like: qwen3, hidden_size: 2048, intermediate_size: 6144, num_hidden_layers: 24, num_key_value_heads: 4, head_dim: null,
   num_experts: 128, num_experts_per_tok: 8, moe_intermediate_size: 768, LAYERS: sliding, EXPERTS: mlp.experts}
qwen3_vl_moe:
  {like: qwen3_moe, intermediate_size: 5632, num_attention_heads: 16, num_key_value_heads: 16, max_position_embeddings: 128000,
   num_experts: 60, num_experts_per_tok: 4, moe_intermediate_size: 1408}
qwen3_omni_moe: {like: qwen3_moe, intermediate_size: 18944, num_hidden_layers: 28, num_attention_heads: 28}
qwen3_5:
  {like: qwen3, intermediate_size: 12288, num_attention_heads: 16, num_key_value_heads: 4, head_dim: 256, vocab_size: 248320,
   attn_output_gate: true, full_attention_interval: 4, linear_num_key_heads: 16, linear_num_value_heads: 32,
   linear_key_head_dim: 128, linear_value_head_dim: 128, linear_conv_kernel_dim: 4, LAYERS: linear between}
qwen3_5_moe:
  {like: qwen3_5, hidden_size: 2048, num_hidden_layers: 40, num_key_value_heads: 2, num_experts: 256, num_experts_per_tok: 8,
   moe_intermediate_size: 512, shared_expert_intermediate_size: 512, EXPERTS: mlp.experts, SHARED: mlp.shared_expert,
   SHARED_GATE: true}
qwen3_next:
  {like: qwen3_5_moe, intermediate_size: 5632, num_hidden_layers: 48, vocab_size: 151936, num_experts: 512, num_experts_per_tok: 10}

gemma:
  {like: llama, hidden_size: 3072, intermediate_size: 24576, num_hidden_layers: 28, num_attention_heads: 16,
   num_key_value_heads: 16, head_dim: 256, vocab_size: 256000, max_position_embeddings: 8192, tie_word_embeddings: true}
gemma2:
  {like: gemma, hidden_size: 2304, intermediate_size: 9216, num_hidden_layers: 26, num_attention_heads: 8, num_key_value_heads: 4,
   sliding_window: 4096, sliding_window_pattern: 2, LAYERS: sliding between, NORMS: 4}
gemma3: {like: gemma2, vocab_size: 262208, max_position_embeddings: 131072, sliding_window_pattern: 6, QK_NORM: head}
gemma4:
  {like: gemma3, num_hidden_layers: 30, vocab_size: 262144, sliding_window: 512, global_head_dim: 512, enable_moe_block: false,
   moe_intermediate_size: null, hidden_size_per_layer_input: 256, vocab_size_per_layer_input: 262144,
   ENDS_IN_FULL: true, EXPERTS: experts, SHARED: mlp, EXPERTS_BESIDE_MLP: true, NORMS_OF_EXPERTS: 4}
gemma4_unified: {like: gemma4, max_position_embeddings: 262144, sliding_window: 1024, hidden_size_per_layer_input: 0}
vaultgemma: {like: gemma2, NORMS: 2}

deepseek_v2:
  {like: llama, vocab_size: 102400, kv_lora_rank: 512, q_lora_rank: 1536, qk_nope_head_dim: 128, qk_rope_head_dim: 64,
   v_head_dim: 128, n_routed_experts: 64, n_shared_experts: 2, moe_intermediate_size: 1407,
   LATENT: true, EXPERTS: mlp.experts, SHARED: mlp.shared_experts}
deepseek_v3:
  {like: deepseek_v2, hidden_size: 7168, intermediate_size: 18432, num_hidden_layers: 61, num_attention_heads: 128,
   vocab_size: 129280, max_position_embeddings: 4096, n_routed_experts: 256, n_shared_experts: 1, num_experts_per_tok: 8,
   moe_intermediate_size: 2048, first_k_dense_replace: 3}
kimi_k2: {like: deepseek_v3}
mistral4:
  {like: deepseek_v3, hidden_size: 4096, intermediate_size: 12288, num_hidden_layers: 36, num_attention_heads: 32,
   vocab_size: 131072, max_position_embeddings: 1048576, kv_lora_rank: 256, q_lora_rank: 1024, qk_nope_head_dim: 64,
   n_routed_experts: 128, num_experts_per_tok: 4, first_k_dense_replace: 0}
minicpm3:
  {like: llama, hidden_size: 2560, intermediate_size: 6400, num_hidden_layers: 62, num_attention_heads: 40, vocab_size: 73448,
   max_position_embeddings: 32768, tie_word_embeddings: true, kv_lora_rank: 256, q_lora_rank: 768, qk_nope_head_dim: 64,
   qk_rope_head_dim: 32, v_head_dim: 64, LATENT: true}
youtu:
  {like: minicpm3, hidden_size: 2048, intermediate_size: 6144, num_hidden_layers: 32, num_attention_heads: 16, vocab_size: 128256,
   max_position_embeddings: 131072, kv_lora_rank: 512, q_lora_rank: 1536, qk_nope_head_dim: 128, qk_rope_head_dim: 64, v_head_dim: 128}
sarvam_mla:
  {like: deepseek_v3, hidden_size: 4096, intermediate_size: 16384, num_hidden_layers: 32, num_attention_heads: 64,
   vocab_size: 262144, q_lora_rank: null, n_routed_experts: 128, first_k_dense_replace: 1}

gpt_oss:
  {like: llama, hidden_size: 2880, intermediate_size: 2880, num_hidden_layers: 36, num_attention_heads: 64, num_key_value_heads: 8,
   head_dim: 64, vocab_size: 201088, max_position_embeddings: 131072, attention_bias: true, num_local_experts: 128,
   num_experts_per_tok: 4, sliding_window: 128, sliding_window_pattern: 2,
   LAYERS: sliding between, SINKS: true, EXPERTS: mlp.experts, EXPERT_BIAS: true}

glm:
  {like: llama, intermediate_size: 13696, num_hidden_layers: 40, num_key_value_heads: 2, head_dim: 128, vocab_size: 151552,
   max_position_embeddings: 131072, attention_bias: true, NAMES: {qkv_bias: [attention_bias], attention_bias: [attention_out_bias]}}
glm4: {like: glm, NORMS: 4}
glm4v: {like: glm4, head_dim: null, max_position_embeddings: 32768}
glm4_moe:
  {like: glm, intermediate_size: 10944, num_hidden_layers: 46, num_attention_heads: 96, num_key_value_heads: 8, head_dim: null,
   attention_bias: false, use_qk_norm: false, n_routed_experts: 128, n_shared_experts: 1, num_experts_per_tok: 8,
   moe_intermediate_size: 1408, first_k_dense_replace: 1, QK_NORM: head, EXPERTS: mlp.experts, SHARED: mlp.shared_experts}
glm4v_moe: {like: glm4_moe, vocab_size: 151424, max_position_embeddings: 65536, attention_bias: true}
glm4_moe_lite:
  {like: deepseek_v3, hidden_size: 2048, intermediate_size: 10240, num_hidden_layers: 47, num_attention_heads: 20,
   vocab_size: 154880, max_position_embeddings: 202752, q_lora_rank: 768, qk_nope_head_dim: 192, v_head_dim: 256,
   n_routed_experts: 64, num_experts_per_tok: 4, moe_intermediate_size: 1536, first_k_dense_replace: 1}
solar_open:
  {like: glm4_moe, num_hidden_layers: 48, num_attention_heads: 64, head_dim: 128, vocab_size: 196608, moe_intermediate_size: 1280,
   first_k_dense_replace: 0}
sarvam_moe:
  {like: glm4_moe, intermediate_size: 8192, num_hidden_layers: 19, num_attention_heads: 64, num_key_value_heads: 4, head_dim: 64,
   vocab_size: 262144, use_qk_norm: true, num_experts_per_tok: 6, moe_intermediate_size: 1024}
dots1:
  {like: qwen3, hidden_size: 4608, intermediate_size: 10944, num_hidden_layers: 62, head_dim: null, vocab_size: 152064,
   max_position_embeddings: 2048, use_sliding_window: true, max_window_layers: 62, moe_intermediate_size: 1408,
   EXPERTS: mlp.experts, SHARED: mlp.shared_experts}

minimax_m2:
  {like: mixtral, hidden_size: 3072, intermediate_size: 1536, num_hidden_layers: 62, num_attention_heads: 48, head_dim: 128,
   vocab_size: 200064, max_position_embeddings: 196608, num_local_experts: 256, num_experts_per_tok: 8, QK_NORM: all}

olmo: {like: llama, vocab_size: 50304}
olmo2: {like: olmo, QK_NORM: all}
olmo3: {like: olmo2, sliding_window: 4096, sliding_window_pattern: 4, LAYERS: sliding between}
flex_olmo: {like: olmo2, vocab_size: 100352, max_position_embeddings: 4096, num_experts: 7, num_experts_per_tok: 5, EXPERTS: mlp.experts}

granite: {like: llama}
granite_swa:
  {like: granite, hidden_size: 2560, intermediate_size: 8192, num_hidden_layers: 24, num_attention_heads: 20, num_key_value_heads: 4,
   vocab_size: 100352, max_position_embeddings: 8192, tie_word_embeddings: true, sliding_window: 128, sliding_window_pattern: 4,
   LAYERS: sliding after, SINKS: true}
granitemoe: {like: granite, num_local_experts: 8, num_experts_per_tok: 2, EXPERTS: block_sparse_moe.experts}
granitemoeshared: {like: granitemoe, SHARED: shared_mlp, NAMES: {shared_expert_intermediate_size: [shared_intermediate_size]}}
granitemoe_swa: {like: granitemoeshared, sliding_window: 128, sliding_window_pattern: 4, LAYERS: sliding after, SINKS: true}
granitemoehybrid:
  {like: granitemoeshared, shared_intermediate_size: 1024, LAYERS: mamba, MLP: shared_mlp, DENSE_WIDTH: shared_intermediate_size}

cohere:
  {like: llama, hidden_size: 8192, intermediate_size: 22528, num_hidden_layers: 40, num_attention_heads: 64, vocab_size: 256000,
   max_position_embeddings: 8192, tie_word_embeddings: true, use_qk_norm: false, QK_NORM: all, NORMS: 1, PARALLEL: true}
cohere2: {like: cohere, sliding_window: 4096, sliding_window_pattern: 4, LAYERS: sliding between}

smollm3:
  {like: llama, hidden_size: 2048, num_hidden_layers: 36, num_attention_heads: 16, num_key_value_heads: 4, vocab_size: 128256,
   max_position_embeddings: 32768, tie_word_embeddings: true, use_sliding_window: false, no_rope_layer_interval: 4,
   LAYERS: sliding without rope}
seed_oss:
  {like: glm, intermediate_size: 27648, num_hidden_layers: 64, num_attention_heads: 80, num_key_value_heads: 8, vocab_size: 155136,
   max_position_embeddings: 524288}
cwm:
  {like: llama, hidden_size: 6144, intermediate_size: 21504, num_hidden_layers: 64, num_attention_heads: 48, num_key_value_heads: 8,
   head_dim: 128, vocab_size: 128256, max_position_embeddings: 131072, sliding_window: 8192, sliding_window_pattern: 4,
   LAYERS: sliding after}
helium:
  {like: llama, hidden_size: 2560, intermediate_size: 7040, num_hidden_layers: 24, num_attention_heads: 20, num_key_value_heads: 20,
   head_dim: 128, vocab_size: 48000, max_position_embeddings: 4096}
internlm3:
  {like: llama, intermediate_size: 10240, num_hidden_layers: 48, num_key_value_heads: 2, vocab_size: 128512,
   max_position_embeddings: 32768}
iquestcoder:
  {like: llama, hidden_size: 5120, intermediate_size: 27648, num_hidden_layers: 80, num_attention_heads: 40, num_key_value_heads: 8,
   head_dim: 128, vocab_size: 76800, max_position_embeddings: 131072}
stablelm:
  {like: llama, hidden_size: 2560, intermediate_size: 6912, num_key_value_heads: 32, vocab_size: 50304, max_position_embeddings: 4096,
   NORM_BIAS: true, QK_NORM: all, NAMES: {qkv_bias: [use_qkv_bias], use_qk_norm: [qk_layernorm]}}
mellum:
  {like: qwen3_moe, hidden_size: 2304, intermediate_size: 7168, num_hidden_layers: 28, head_dim: 128, vocab_size: 98304,
   max_position_embeddings: 131072, sliding_window: 1024, num_experts: 64, moe_intermediate_size: 896, LAYERS: full}
afmoe:
  {like: qwen3_moe, num_hidden_layers: 32, num_attention_heads: 16, num_key_value_heads: null, head_dim: 128, vocab_size: 200192,
   max_position_embeddings: 16384, use_sliding_window: true, sliding_window: 1024, global_attn_every_n_layers: 4,
   attn_output_gate: true, num_experts: 64, num_experts_per_tok: 6, num_shared_experts: 2, moe_intermediate_size: 1408,
   num_dense_layers: 1, NORMS: 4, LAYERS: sliding between, SHARED: mlp.shared_experts,
   NAMES: {sliding_window_pattern: [global_attn_every_n_layers], first_k_dense_replace: [num_dense_layers]}}

ernie4_5:
  {like: llama, hidden_size: 1024, intermediate_size: 3072, num_hidden_layers: 18, num_attention_heads: 16, num_key_value_heads: 2,
   head_dim: 128, vocab_size: 103424, max_position_embeddings: 131072, tie_word_embeddings: true,
   NAMES: {attention_bias: [use_bias], mlp_bias: [use_bias]}}
ernie4_5_moe:
  {like: ernie4_5, hidden_size: 2560, intermediate_size: 12288, num_hidden_layers: 28, num_attention_heads: 20,
   num_key_value_heads: 4, head_dim: null, moe_num_experts: 64, moe_k: 6, moe_num_shared_experts: 2, moe_intermediate_size: 1536,
   moe_layer_start_index: 1, EXPERTS: mlp.experts, SHARED: mlp.shared_experts,
   NAMES: {attention_bias: [use_bias], mlp_bias: [use_bias], num_local_experts: [moe_num_experts], top_k_experts: [moe_k],
           n_shared_experts: [moe_num_shared_experts], first_k_dense_replace: [moe_layer_start_index],
           decoder_sparse_step: [moe_layer_interval]}}

exaone:
  {like: llama, intermediate_size: 14336, num_key_value_heads: 8, vocab_size: 102400, max_position_embeddings: 4096,
   NAMES: {num_hidden_layers: [num_hidden_layers, num_layers]}}
exaone4:
  {like: llama, intermediate_size: 16384, num_key_value_heads: 32, vocab_size: 102400, sliding_window: 4096, sliding_window_pattern: 4,
   LAYERS: sliding between, QK_NORM: head}
exaone_moe:
  {like: exaone4, num_experts: 64, num_experts_per_tok: 8, num_shared_experts: 1, moe_intermediate_size: 1024,
   first_k_dense_replace: 1, EXPERTS: mlp.experts, SHARED: mlp.shared_experts}

hunyuan_v1_dense: {like: llama, vocab_size: 290943, QK_NORM: head}
hy_v3:
  {like: llama, intermediate_size: 13312, num_hidden_layers: 80, num_attention_heads: 64, num_key_value_heads: 8, head_dim: 128,
   vocab_size: 120832, max_position_embeddings: 131072, num_experts: 192, num_experts_per_tok: 8, num_shared_experts: 1,
   moe_intermediate_size: 1536, first_k_dense_replace: 1, QK_NORM: head, EXPERTS: mlp.experts, SHARED: mlp.shared_experts}

arcee: {like: llama, hidden_size: 2560, intermediate_size: 18432, max_position_embeddings: 4096, UNGATED: true}
apertus: {like: llama, intermediate_size: 14336, vocab_size: 131072, max_position_embeddings: 65536, UNGATED: true, QK_NORM: head}
nemotron:
  {like: arcee, hidden_size: 6144, intermediate_size: 24576, num_attention_heads: 48, vocab_size: 256000, NORM_BIAS: true}
jais2:
  {like: nemotron, hidden_size: 3328, intermediate_size: 26624, num_attention_heads: 26, vocab_size: 150272,
   max_position_embeddings: 8192, attention_bias: true, mlp_bias: true}
starcoder2:
  {like: nemotron, hidden_size: 3072, intermediate_size: 12288, num_hidden_layers: 30, num_attention_heads: 24, num_key_value_heads: 2,
   vocab_size: 49152, tie_word_embeddings: true, use_bias: true, LAYERS: sliding, NAMES: {attention_bias: [use_bias], mlp_bias: [use_bias]}}
gpt_neox:
  {like: jais2, hidden_size: 6144, intermediate_size: 24576, num_hidden_layers: 44, num_attention_heads: 64, vocab_size: 50432,
   max_position_embeddings: 2048}
phi:
  {like: gpt_neox, hidden_size: 2048, intermediate_size: 8192, num_hidden_layers: 24, num_attention_heads: 32, vocab_size: 51200,
   lm_head_bias: true, NORMS: 1, PARALLEL: true}

# Transformers lacks these two, whose code comes with their weights. Their files must give every size.
internlm2: {NORMS: 2, MLP: feed_forward, NAMES: {attention_bias: [bias]}}
chatglm:
  {NORMS: 2, MLP: mlp,
   NAMES: {num_hidden_layers: [num_layers], intermediate_size: [ffn_hidden_size], head_dim: [kv_channels],
           num_key_value_heads: [multi_query_group_num], vocab_size: [padded_vocab_size], max_position_embeddings: [seq_length],
           qkv_bias: [add_qkv_bias]}}

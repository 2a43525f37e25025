# What other programs call the keys that are read. A file that has one of these names in place of the key that
# Hugging Face reads, is refused. Case, word order, plurals and the `words` below make no difference.

words:
  {kv: key value, attn: attention, moe: expert, tok: token, vocabulary: vocab, routed: "",
   dim: size, dimension: size, width: size, len: size, length: size, sz: size,
   emb: embedding, embd: embedding, embed: embedding, pos: position, seq: sequence, ctx: context, maximum: max,
   ff: mlp, ffn: mlp, feedforward: mlp, tied: tie, block: layer, lora: "",
   quant: quantization, quantisation: quantization, quantize: quantization, cfg: config, args: config, params: config,
   n: "", nb: "", num: "", number: "", of: "", count: "", total: "", decoder: "", transformer: ""}

names:
  hidden_size: [dim, d_model, model_dim, n_embd, embed_dim, hidden, d_hidden, hidden_units]
  num_hidden_layers: [n_layer, nlayers, depth]
  num_attention_heads: [n_head, nhead, num_query_heads, num_q_heads]
  num_key_value_heads: [num_kv_attention_heads, n_local_heads, num_query_groups, num_kv_groups, multi_query_group_num, multi_query,
    multi_query_attention, num_key_value_heads_per_layer, num_attention_groups, gqa, gqa_groups]
  head_dim: [d_head, d_kv, kv_channels, attention_head_dim, dim_per_head]
  intermediate_size: [n_inner, d_inner, inner_dim, d_ff, n_ff, ffn_dim, ffn_hidden_size, ffn_intermediate_size, dim_feed_forward,
    inner_hidden_size, inter_dim, hidden_dim, mlp_ratio, expansion_ratio, ffn_dim_multiplier, ffn_mult, multiple_of]
  n_inner: [intermediate_size, d_ff, ffn_dim, ffn_hidden_size, mlp_ratio]
  vocab_size: [n_vocab, d_vocab, padded_vocab_size, n_words, num_tokens, n_tokens, embedding_size]
  max_position_embeddings: [n_positions, max_positions, max_seq_len, seq_length, n_ctx, context_length, max_context,
    max_context_length, context_window, block_size, max_model_len]
  tie_word_embeddings: [tie_embeddings, tie_weights, weight_tying, tie_embedding_weights, tie_lm_head, share_embeddings,
    share_input_output_layers, share_embeddings_and_output_weights, untie_embeddings_and_output_weights]
  sliding_window: [window, window_size, sliding_window_size, attention_window, attention_window_size, attention_sliding_window]
  sliding_window_pattern: [global_attn_every_n_layers]
  layer_types: [attention_types, attention_layers, layers_block_type]
  attention_chunk_size: [chunk_size]
  num_experts: [moe_num_experts, use_moe]
  num_experts_per_tok: [moe_k, moe_topk, moe_top_k, moe_router_topk, router_top_k, num_active_experts, n_activated_experts,
    num_selected_experts, expert_used_count]
  moe_intermediate_size: [expert_dim, expert_hidden_dim, moe_inter_dim, moe_ffn_hidden_size, expert_ffn_dim]
  n_shared_experts: [moe_num_shared_experts]
  shared_expert_intermediate_size: [shared_intermediate_size, moe_shared_expert_intermediate_size]
  first_k_dense_replace: [n_dense_layers, moe_layer_start_index]
  use_qk_norm: [qk_norm, qk_layernorm]
  dtype: [torch_dtype, torch_type, data_type, precision, params_dtype, weight_dtype, model_dtype]
  kv_cache_dtype: [kv_dtype, cache_dtype, kv_bits, kv_cache_bits]
  quantization_config: [quantization, quantized, quant_method, quant_type, quant_algo, bits, weight_bits, load_in_4bit, load_in_8bit,
    bnb_config, gptq_config, awq_config]
  bits: [w_bit, wbits, nbits, weight_bits]
  group_size: [q_group_size, block_size]
  modules_to_not_convert: [skip_modules, exclude, excluded_modules, ignored_modules, ignore_layers, skip_layers]
  lm_head: [quantize_lm_head]
  text_config: [llm_config, language_config, language_model_config, text_model_config, lm_config, text, text_model, language_model, llm]

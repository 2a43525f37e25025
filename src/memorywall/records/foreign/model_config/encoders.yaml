# For each type of vision or audio encoder, what its files leave unsaid. Keys in lower case are Hugging Face's, with
# its defaults. COUNT names the function in `encoders.py` that counts its parameters.

clip_vision_model:
  {COUNT: clip, hidden_size: 768, intermediate_size: 3072, num_hidden_layers: 12, num_channels: 3, image_size: 224, patch_size: 32}
siglip_vision_model: {like: clip_vision_model, COUNT: siglip, patch_size: 16, vision_use_head: true}
idefics3_vision: {like: siglip_vision_model, hidden_size: 1152, patch_size: 32, vision_use_head: false}
pixtral: {COUNT: pixtral, hidden_size: 1024, intermediate_size: 4096, num_hidden_layers: 24, num_channels: 3, patch_size: 16}

qwen2_5_vl_vision:
  {COUNT: qwen2_5, hidden_size: 3584, intermediate_size: 3420, depth: 32, in_channels: 3, patch_size: 14, temporal_patch_size: 2,
   spatial_merge_size: 2, out_hidden_size: 3584, NAMES: {num_hidden_layers: [depth, num_hidden_layers], num_channels: [in_channels]}}
qwen2_vl_vision:
  {like: qwen2_5_vl_vision, COUNT: qwen2, embed_dim: 1280, mlp_ratio: 4,
   NAMES: {num_hidden_layers: [depth, num_hidden_layers], num_channels: [in_channels], hidden_size: [embed_dim], out_hidden_size: [hidden_size]}}
qwen3_5_vision:
  {like: qwen2_5_vl_vision, COUNT: qwen3, hidden_size: 1152, intermediate_size: 4304, depth: 27, patch_size: 16, num_position_embeddings: 2304}
qwen3_vl_vision: {like: qwen3_5_vision, deepstack_visual_indexes: [8, 16, 24]}
glm4v_vision:
  {like: qwen2_5_vl_vision, COUNT: glm, hidden_size: 1536, intermediate_size: 13696, depth: 24, image_size: 336, out_hidden_size: 4096}

llama4_vision_model:
  {like: clip_vision_model, COUNT: llama4, intermediate_size: 5632, num_hidden_layers: 34, image_size: 448, patch_size: 14,
   projector_input_dim: 4096, projector_output_dim: 4096, vision_output_dim: 7680}

internvl_vision:
  {like: pixtral, COUNT: intern, image_size: 448, patch_size: 14, norm_type: layer_norm, use_mean_pooling: true}
intern_vit_6b:
  {like: internvl_vision, hidden_size: 3200, intermediate_size: 12800, num_hidden_layers: 48, image_size: 224, norm_type: rms_norm,
   qk_normalization: true, NAMES: {attention_bias: [qkv_bias], use_qk_norm: [qk_normalization]}}

kimi_k25_vision:
  {COUNT: kimi, hidden_size: 1152, intermediate_size: 4304, num_hidden_layers: 27, num_channels: 3, patch_size: 14,
   pos_emb_height: 64, pos_emb_width: 64, merge_kernel_size: 2,
   NAMES: {hidden_size: [hidden_size, vt_hidden_size], intermediate_size: [intermediate_size, vt_intermediate_size],
           num_hidden_layers: [num_hidden_layers, vt_num_hidden_layers]}}

gemma4_vision:
  {COUNT: gemma4_vision, hidden_size: 768, intermediate_size: 3072, num_hidden_layers: 16, num_attention_heads: 12,
   num_key_value_heads: 12, head_dim: 64, num_channels: 3, patch_size: 16, position_embedding_size: 10240}
gemma4_audio:
  {COUNT: gemma4_audio, hidden_size: 1024, num_hidden_layers: 12, num_attention_heads: 8, subsampling_conv_channels: [128, 32],
   conv_kernel_size: 5, output_proj_dims: 1536}

voxtral_encoder:
  {COUNT: whisper, hidden_size: 1280, intermediate_size: 5120, num_hidden_layers: 32, num_mel_bins: 128, max_source_positions: 1500,
   NAMES: {hidden_size: [d_model, hidden_size], intermediate_size: [encoder_ffn_dim, intermediate_size],
           num_hidden_layers: [encoder_layers, num_hidden_layers]}}
qwen2_audio_encoder: {like: voxtral_encoder}

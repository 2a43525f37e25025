# For each `model_type` that joins towers to a language model, what its files leave unsaid. Keys in lower case are
# Hugging Face's, with its defaults.
#   TEXT          the language model's type, where its section names none
#   TEXT_MAY_TIE  the head is also tied if only the text section says so
#   TOWERS        for each section, its type in `encoders.yaml` where it names none, and its projector in `towers.py`
#   MAY_BE_TEXT   a file with no text section is a language model alone

llava:
  {TEXT: llama, TEXT_MAY_TIE: true, TOWERS: {vision_config: [clip_vision_model, llava]}, multimodal_projector_bias: true,
   vision_config: {hidden_size: 1024, intermediate_size: 4096, num_hidden_layers: 24, image_size: 336, patch_size: 14}}
llava_next: {like: llava, TEXT_MAY_TIE: false, TOWERS: {vision_config: [clip_vision_model, llava_next]}}
llava_next_video: {like: llava_next, TEXT_MAY_TIE: true}
llava_onevision:
  {like: llava, TEXT: qwen2, TOWERS: {vision_config: [siglip_vision_model, llava_next]},
   vision_config: {hidden_size: 1152, intermediate_size: 4304, num_hidden_layers: 26, image_size: 384, patch_size: 14, vision_use_head: false}}

paligemma:
  {TEXT: gemma, TOWERS: {vision_config: [siglip_vision_model, linear]}, tie_word_embeddings: true,
   vision_config: {hidden_size: 1152, intermediate_size: 4096, num_hidden_layers: 27, patch_size: 14, vision_use_head: false}}
gemma3: {TEXT: gemma3, MAY_BE_TEXT: true, TOWERS: {vision_config: [siglip_vision_model, gemma3]}, tie_word_embeddings: true, vision_config: {}}
gemma4: {TEXT: gemma4, TOWERS: {vision_config: [gemma4_vision, bare], audio_config: [gemma4_audio, bare]}, tie_word_embeddings: true}

qwen2_vl: {TEXT: qwen2_vl, TEXT_MAY_TIE: true, TOWERS: {vision_config: [qwen2_vl_vision, none]}, vision_config: {}}
qwen2_5_vl: {like: qwen2_vl, TOWERS: {vision_config: [qwen2_5_vl_vision, none]}}
qwen3_vl: {TEXT: qwen3_vl, TOWERS: {vision_config: [qwen3_vl_vision, none]}, vision_config: {}}
qwen3_vl_moe: {like: qwen3_vl, TEXT: qwen3_vl_moe}
qwen3_5: {TEXT: qwen3_5, MAY_BE_TEXT: true, TOWERS: {vision_config: [qwen3_5_vision, none]}, vision_config: {}}
qwen3_5_moe: {like: qwen3_5, TEXT: qwen3_5_moe}
qwen2_audio: {TEXT: qwen2, TOWERS: {audio_config: [qwen2_audio_encoder, linear]}, audio_config: {}}

mistral3:
  {TEXT: mistral, TOWERS: {vision_config: [pixtral, mistral3]}, tie_word_embeddings: true, spatial_merge_size: 2,
   vision_config: {patch_size: 14}}
voxtral: {TEXT: llama, TOWERS: {audio_config: [voxtral_encoder, voxtral]}, audio_config: {}}

llama4: {TEXT: llama4, TEXT_MAY_TIE: true, MAY_BE_TEXT: true, TOWERS: {vision_config: [llama4_vision_model, bare]}, vision_config: {}}

internvl:
  {TEXT: qwen2, TOWERS: {vision_config: [internvl_vision, internvl]}, tie_word_embeddings: true, downsample_ratio: 0.5, vision_config: {}}
internvl_chat: {TEXT_MAY_TIE: true, TOWERS: {vision_config: [intern_vit_6b, internvl]}, downsample_ratio: 0.5}

idefics3: {TEXT: llama, TOWERS: {vision_config: [idefics3_vision, idefics3]}, scale_factor: 2, vision_config: {}}
smolvlm: {like: idefics3}

cohere2_vision:
  {TEXT: cohere2, TOWERS: {vision_config: [siglip_vision_model, cohere]}, tie_word_embeddings: true, downsample_factor: 2,
   alignment_intermediate_size: 36864, vision_config: {hidden_size: 1152, num_hidden_layers: 27, image_size: 512}}
aya_vision:
  {like: cohere2_vision, TOWERS: {vision_config: [siglip_vision_model, aya]}, alignment_intermediate_size: null,
   vision_config: {hidden_size: 1152, intermediate_size: 4304, num_hidden_layers: 26, image_size: 384, patch_size: 14, vision_use_head: false}}

glm4v: {TEXT: glm4v, TEXT_MAY_TIE: true, TOWERS: {vision_config: [glm4v_vision, none]}, vision_config: {}}
glm4v_moe: {like: glm4v, TEXT: glm4v_moe}

kimi_k25: {TEXT: deepseek_v3, TOWERS: {vision_config: [kimi_k25_vision, kimi]}, tie_word_embeddings: true, vision_config: {}}

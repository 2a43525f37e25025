# ATen's operators that share a rule.

# Element-wise, with a few instructions for each element.
functions: >
  abs add addcdiv addcmul bitwise_and bitwise_left_shift bitwise_not bitwise_or bitwise_right_shift bitwise_xor
  ceil clamp clamp_max clamp_min copysign div floor floor_divide fmax fmin fmod frac hardshrink hardsigmoid
  hardsigmoid_backward hardswish hardswish_backward hardtanh hardtanh_backward leaky_relu leaky_relu_backward
  lerp masked_fill maximum minimum mse_loss_backward mul nan_to_num native_dropout_backward neg pow
  _prelu_kernel reciprocal relu remainder round rsqrt rsub sgn sigmoid_backward sign softshrink sqrt sub
  tanh_backward threshold threshold_backward tril triu trunc where complex __lshift__ __rshift__ __ilshift__ __irshift__
  _add_relu _conj_physical conj_physical deg2rad rad2deg frexp heaviside ldexp nextafter hardshrink_backward
  softshrink_backward huber_loss_backward smooth_l1_loss_backward _prelu_kernel_backward _masked_scale fill copy

# Those whose result is true or false.
comparisons: >
  eq ge gt isinf isnan isneginf isposinf le logical_and logical_not logical_or logical_xor lt ne signbit

# Element-wise, with special functions. The key is roughly how many times the work of an exponential.
efforts:
  2: >
    acos asin atan atan2 cos cosh elu elu_backward erf erfc erfinv exp exp2 expm1 log log10 log1p log2 logaddexp
    logit polar sigmoid silu silu_backward sin sinh softplus softplus_backward tan tanh xlogy acosh asinh atanh angle celu hypot
    logaddexp2 logit_backward sinc log_sigmoid_forward log_sigmoid_backward binary_cross_entropy_backward
    soft_margin_loss_backward special_entr special_xlog1py
  3: gelu mish lgamma
  4: gelu_backward mish_backward
  6: >
    i0 special_i0e special_i1 special_i1e special_erfcx special_bessel_j0
    special_bessel_j1 special_bessel_y0 special_bessel_y1 special_modified_bessel_i0 special_modified_bessel_i1
    special_modified_bessel_k0 special_modified_bessel_k1 special_scaled_modified_bessel_k0
    special_scaled_modified_bessel_k1 special_spherical_bessel_j0
  14: special_ndtri special_log_ndtr special_airy_ai gcd lcm
  18: digamma polygamma mvlgamma
  50: _standard_gamma _sample_dirichlet _standard_gamma_grad _dirichlet_grad
  80: poisson binomial
  160: special_zeta
  300: igamma igammac

# One kernel of a family in pytorch.yaml. The key is its units of work for each element of its largest array.
one_kernel:
  stream:
    1: >
      linalg_cross addr rrelu_with_noise rrelu_with_noise_backward rrelu_with_noise_functional
      _thnn_fused_lstm_cell _thnn_fused_lstm_cell_backward_impl _thnn_fused_gru_cell _thnn_fused_gru_cell_backward
      slice_scatter select_scatter diagonal_scatter as_strided_scatter batch_norm_elemt batch_norm_backward_elemt
      fake_quantize_per_tensor_affine_cachemask _fake_quantize_per_tensor_affine_cachemask_tensor_qparams
      adaptive_max_pool2d_backward adaptive_max_pool3d_backward max_unpool2d max_unpool3d lu_unpack block_diag
      split_with_sizes_copy unbind_copy
      affine_grid_generator
  indexed_wide:
    1: >
      pixel_shuffle pixel_unshuffle channel_shuffle native_channel_shuffle glu glu_backward multi_margin_loss
      multi_margin_loss_backward
      fake_quantize_per_channel_affine_cachemask max_pool3d_with_indices_backward
      avg_pool3d_backward _adaptive_avg_pool3d_backward fractional_max_pool2d fractional_max_pool3d
      fractional_max_pool2d_backward fractional_max_pool3d_backward segment_reduce _segment_reduce_backward
    2: grid_sampler_2d cudnn_grid_sampler unfold_backward im2col renorm max_pool3d_with_indices avg_pool3d
    4: grid_sampler_3d col2im
  adding_elements:
    3: >
      reflection_pad1d_backward reflection_pad2d_backward reflection_pad3d_backward replication_pad1d_backward
      replication_pad2d_backward replication_pad3d_backward
    13: grid_sampler_2d_backward cudnn_grid_sampler_backward
    28: grid_sampler_3d_backward

# Copies of a view.
copies: >
  alias_copy as_strided_copy detach_copy diagonal_copy expand_copy narrow_copy permute_copy select_copy slice_copy
  squeeze_copy t_copy transpose_copy unfold_copy unsqueeze_copy view_copy

fills: >
  arange eye full full_like linspace new_full new_ones new_zeros ones ones_like scalar_tensor zeros zeros_like zero
  logspace range tril_indices triu_indices fft_fftfreq fft_rfftfreq bartlett_window blackman_window hamming_window
  hann_window kaiser_window
draws: bernoulli normal rand rand_like randint randint_like randn randn_like uniform exponential cauchy geometric log_normal
draws_in_place: bernoulli_ exponential_ normal_ random_ uniform_ cauchy_ geometric_ log_normal_

reductions: >
  all amax amin aminmax any argmax argmin count_nonzero linalg_vector_norm linalg__powsum max mean min nansum norm prod
  std std_mean sum var var_mean _is_all_true _is_any_true

# These make a view, allocate, or ask a question. In a trace, so does an operator that holds only such ones.
without_kernel: >
  _assert_async _assert_scalar _assert_tensor_metadata _efficientzerotensor _has_compatible_shallow_copy_type
  _local_scalar_dense _reshape_alias _unsafe_view _fused_sdp_choice _nnpack_available alias alpha_dropout as_strided
  as_strided_ broadcast_tensors can_cast conj contiguous detach detach_ dropout dropout_ empty empty_like
  empty_permuted empty_strided expand feature_dropout flatten is_nonzero is_pinned is_same_size item lift_fresh
  new_empty new_empty_strided promote_types real record_stream reshape resize_ resize_as_ resolve_conj
  resolve_neg result_type set_ squeeze sym_size t to type_as unsafe_chunk unsafe_split unsafe_split_with_sizes view
  view_as_complex view_as_real _linalg_check_errors _use_cudnn_ctc_loss _use_miopen_ctc_loss
  cudnn_is_acceptable sym_constrain_range sym_constrain_range_for_size

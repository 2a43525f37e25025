# The families of the kernels that PyTorch and cuDNN add to those in generic.yaml.

families:
  # Of the fused step.
  compiled: {<<: &sweep {kind: rows, resembles: stream, fitted_later: true}, summary: fused element-wise, block_elements: 1024, per_thread: 8, instructions: 50}
  compiled_rotary: {<<: *sweep, summary: a fused rotation, block_elements: 512, instructions: 100}
  compiled_norm: {<<: *sweep, summary: "a fused norm, a block a row", threads: 512, passes: 2}
  weighted_sum: {<<: *sweep, summary: a fused sum of gathered rows, block_elements: 1024, per_thread: 8, instructions: 80}
  top_1: {<<: *sweep, summary: radix selection, threads: 64, per_thread: 1, instructions: 500}
  top_k: {<<: *sweep, summary: "radix selection, then a sort", threads: 64, per_thread: 1, instructions: 500}
  sort_warp: {<<: *sweep, summary: a sort within a warp, threads: 32, per_thread: 1, instructions: 500}
  sort_block: {<<: *sweep, summary: a radix sort within a block, threads: 1024, per_thread: 1, instructions: 30, passes: 16}
  sort_grid: {<<: *sweep, summary: "a radix sort, a kernel a digit", block_elements: 2048, threads: 512, instructions: 60, passes: 8}

  # Of PyTorch's operators. A block of these takes a run of elements.
  special: {<<: *sweep, summary: element-wise with special functions, block_elements: 1024, per_thread: 8, instructions: 10}
  casting: {<<: *sweep, summary: element-wise with casts, block_elements: 512, instructions: 40}
  indexed: {<<: *sweep, summary: element-wise with strides or broadcasts, block_elements: 512, instructions: 50}
  indexed_wide: {<<: *sweep, summary: the same in 32 bits or more, block_elements: 256, per_thread: 2, instructions: 50}
  indexed_casting: {<<: *sweep, summary: the same with casts, block_elements: 512, instructions: 80}
  transposing: {<<: *sweep, summary: element-wise across an operand's rows, block_elements: 512, instructions: 50}
  random: {<<: *sweep, summary: element-wise with random numbers, block_elements: 4096, threads: 256, instructions: 30}
  joining: {<<: *sweep, summary: concatenation, block_elements: 2048, instructions: 20}
  joining_strided: {<<: *sweep, summary: concatenation of strided parts, block_elements: 2048, threads: 512, per_thread: 1, instructions: 80}
  lists: {<<: *sweep, summary: element-wise over lists of tensors, block_elements: 65536, threads: 512, instructions: 5}
  column_sums: {<<: *sweep, summary: a reduction down the columns, block_elements: 16384, per_thread: 16, instructions: 5}
  long_sums: {<<: *sweep, summary: a reduction that many blocks share, block_elements: 32768, threads: 512, per_thread: 8, instructions: 5}
  statistics_inside: {<<: *sweep, summary: means of channels that lie innermost, block_elements: 32768, threads: 512}
  cudnn_statistics_inside: {<<: *sweep, summary: the same in cuDNN, block_elements: 32768, threads: 512}
  scaling_inside: {<<: *sweep, summary: scaling of channels that lie innermost, block_elements: 8192, threads: 512}
  regrouping: {<<: *sweep, summary: a transpose through shared memory, block_elements: 1024, threads: 256}
  direct: {<<: *sweep, summary: convolution of a few taps without tensor cores, block_elements: 4096, per_thread: 32, instructions: 2}
  depthwise: {<<: *sweep, summary: depthwise convolution, block_elements: 1024, threads: 1024, per_thread: 1}
  depthwise_backward: {<<: *sweep, summary: its input's gradient, block_elements: 1024, threads: 1024, per_thread: 1}
  depthwise_inside: {<<: *sweep, summary: "depthwise convolution, channels last", block_elements: 4096, per_thread: 32, instructions: 3}
  depthwise_inside_backward: {<<: *sweep, summary: its input's gradient, block_elements: 4096, per_thread: 32, instructions: 3}
  depthwise_inside_weights: {<<: *sweep, summary: its weights' gradient, block_elements: 4096, per_thread: 32, instructions: 3}
  depthwise_half: {<<: *sweep, summary: depthwise convolution in fp16, block_elements: 4096, per_thread: 32, instructions: 5}
  depthwise_half_backward: {<<: *sweep, summary: its input's gradient, block_elements: 4096, per_thread: 32, instructions: 5}
  depthwise_half_weights: {<<: *sweep, summary: its weights' gradient, block_elements: 4096, per_thread: 32, instructions: 5}
  pooling: {<<: *sweep, summary: pooling, block_elements: 256, threads: 256, per_thread: 1, instructions: 40}
  pooling_backward: {<<: *sweep, summary: pooling's gradient, block_elements: 256, threads: 256, per_thread: 1, instructions: 60}
  resampling: {<<: *sweep, summary: resampling, block_elements: 1024, threads: 1024, per_thread: 1, instructions: 40}
  ordered_gather: {<<: &lookup {<<: *sweep, error_class: expressions, block_elements: 512, instructions: 40}, summary: a gather of neighbouring elements}
  random_gather: {<<: *lookup, summary: a gather of scattered elements}
  ordered_scatter: {<<: *lookup, summary: a scatter to neighbouring elements}
  random_scatter: {<<: *lookup, summary: a scatter to scattered elements}
  ordered_atomics: {<<: *lookup, summary: atomic additions to neighbouring elements}
  random_atomics: {<<: *lookup, summary: atomic additions to scattered elements}
  histogram: {<<: *lookup, summary: a histogram in shared memory}
  sorted_sums: {<<: *lookup, summary: "sums of rows with sorted indices, a warp a row"}
  device_scan: {<<: *sweep, error_class: expressions, summary: a single-pass scan of one array, block_elements: 4096, per_thread: 16}
  dequantizing: {<<: *sweep, error_class: expressions, summary: widening of 4-bit weights, block_elements: 1024, per_thread: 8}
  adding_elements: {<<: *sweep, summary: a scatter with atomic additions, block_elements: 512, instructions: 80}
  adding_rows: {<<: *sweep, summary: sums of sorted rows, block_elements: 1024, threads: 1024, per_thread: 1, instructions: 100}
  # And a block of these takes a row.
  row_sums: {<<: *sweep, summary: "a reduction, a warp or a block a row", threads: 512, instructions: 5}
  softmax_rows: {<<: *sweep, summary: "softmax, a warp a row", per_thread: 2, instructions: 30}
  softmax_columns: {<<: *sweep, summary: "softmax, a thread a column", threads: 1024, per_thread: 1, passes: 3}
  looking_up: {<<: *sweep, summary: a gather of rows, per_thread: 8, instructions: 5}
  softmax_held: {<<: *sweep, summary: softmax of a row in shared memory, threads: 1024, instructions: 30}
  softmax_long: {<<: *sweep, summary: softmax in three passes, threads: 1024, passes: 3, instructions: 10}
  softmax_backward: {<<: *sweep, summary: softmax's gradient in two passes, threads: 512, passes: 2, instructions: 10}
  row_norm: {<<: *sweep, summary: a norm in two passes, passes: 2}
  rms_norm: {<<: *sweep, summary: RMSNorm in two passes, passes: 2}
  rms_norm_backward: {<<: *sweep, summary: its gradient, passes: 2}
  row_norm_unaligned: {<<: *sweep, summary: a norm in two kernels, threads: 256, per_thread: 1, passes: 2}
  row_norm_backward: {<<: *sweep, summary: a norm's gradient in two passes, passes: 2}
  scale_gradients: {<<: *sweep, summary: "sums of 32 columns", threads: 1024, per_thread: 8}
  channel_statistics: {<<: *sweep, summary: a channel's mean and variance, threads: 512, per_thread: 1}
  channel_norm_backward: {<<: *sweep, summary: a channel's gradient in two passes, threads: 512, per_thread: 1, passes: 2}
  cudnn_channel_norm: {<<: *sweep, summary: a channel's norm in cuDNN, threads: 512, passes: 2}
  cudnn_channel_norm_backward: {<<: *sweep, summary: a channel's gradient in cuDNN, threads: 512, per_thread: 1, passes: 2}
  plane_scaling: {<<: *sweep, summary: scaling of a plane, threads: 64, per_thread: 1}
  cudnn_plane_scaling: {<<: *sweep, summary: the same in cuDNN, per_thread: 1}
  moments: {<<: *sweep, summary: a group's mean and variance, threads: 512, per_thread: 1, instructions: 40}
  moments_backward: {<<: *sweep, summary: a plane's sums, threads: 512, per_thread: 1}
  depthwise_weights: {<<: *sweep, summary: one weight's gradient, threads: 1024, per_thread: 1, instructions: 40}
  resampling_planes: {<<: *sweep, summary: "resampling, a thread for a place in all planes", threads: 1024, per_thread: 1}
  adding_columns: {<<: *sweep, summary: sums of 32 columns of unsorted rows, threads: 1024, per_thread: 1}
  picking: {<<: *sweep, summary: one block that reads the targets, threads: 1024, per_thread: 1}
  scan: {<<: *sweep, error_class: expressions, summary: a scan along rows, threads: 512, per_thread: 2, instructions: 100}
  column_scan: {<<: *sweep, error_class: expressions, summary: "a scan, a thread a column", threads: 512, per_thread: 1}
  selecting: {<<: *sweep, error_class: expressions, summary: "radix selection, a block a row", threads: 1024, per_thread: 1, instructions: 60}
  selecting_short: {<<: *sweep, error_class: expressions, summary: the same in short rows, threads: 32, per_thread: 1, instructions: 200}
  rnn_bias_gradient: {<<: *sweep, error_class: expressions, summary: "sums over all tokens, a thread a column", per_thread: 1}

  convolution: {<<: &tiles {kind: tiles, fitted_later: true, rows: [128], columns: [64, 128]}, summary: convolution as a product}
  convolution_backward: {<<: *tiles, summary: its input's gradient}
  convolution_weights: {<<: *tiles, summary: its weights' gradient, splits: true}
  convolution_thin: {<<: *tiles, summary: convolution of a few channels, blocks_per_sm: 2}
  convolution_backward_thin: {<<: *tiles, summary: its input's gradient, blocks_per_sm: 2}
  convolution_weights_thin: {<<: *tiles, summary: its weights' gradient, blocks_per_sm: 2, splits: true}
  # The overlaps are those in a trace of wav2vec2's training step.
  long_group: {<<: *tiles, summary: one group of a long filter, side_by_side: 3.8}
  long_group_backward: {<<: *tiles, summary: its input's gradient, side_by_side: 3.8}
  long_group_plain: {<<: *tiles, summary: one group of a long filter without tensor cores, depth: 8, side_by_side: 2.5}
  flash_dropout: {<<: *tiles, summary: fused attention with dropout}
  flash_biased: {<<: *tiles, summary: fused attention with a mask of its own}
  flash_backward: {<<: *tiles, summary: fused attention's gradient}
  flash_dropout_backward: {<<: *tiles, summary: the same with dropout}
  flash_biased_backward: {<<: *tiles, summary: the same with a mask of its own}
  efficient: {<<: *tiles, summary: attention without warp-group MMA, rows: [64], blocks_per_sm: 3}
  efficient_backward: {<<: *tiles, summary: its gradient, rows: [64], blocks_per_sm: 2}
  efficient_fp32: {<<: *tiles, summary: fp32 attention with dropout or a mask, rows: [64], blocks_per_sm: 3}
  efficient_fp32_backward: {<<: *tiles, summary: fp32 attention's gradient, rows: [64], blocks_per_sm: 2}
  fp8_rowwise_thin: {<<: *tiles, error_class: expressions, summary: an fp8 matmul of few rows with a scale for each, columns: [128], depth: 128}
  int8_matmul: {<<: *tiles, error_class: expressions, summary: an int8 matmul, columns: [128], blocks_per_sm: 2}
  int8_matmul_thin: {<<: *tiles, error_class: expressions, summary: the same with few rows, rows: [64], columns: [64], blocks_per_sm: 2}
  int8_matmul_across: {<<: *tiles, error_class: expressions, summary: an int8 matmul whose operands do not both lie along k, columns: [128], blocks_per_sm: 2}
  int8_matmul_across_thin: {<<: *tiles, error_class: expressions, summary: the same with few rows, rows: [64], columns: [64], blocks_per_sm: 2}

  # Library routines, whose many kernels are costed as one.
  potrf: {<<: &routine {kind: routine, resembles: stream, fitted_later: true, error_class: expressions}, summary: Cholesky factorisation}
  potrf_batched: {<<: *routine, summary: the same of a batch}
  getrf: {<<: *routine, summary: LU factorisation}
  getrf_small: {<<: *routine, summary: the same of a batch in cuBLAS}
  getrf_batched: {<<: *routine, summary: the same of a batch in MAGMA}
  trsm: {<<: *routine, summary: a triangular solve}
  trsv: {<<: *routine, summary: the same for one vector}
  trsm_batched: {<<: *routine, summary: the same for a batch}
  syrk: {<<: *routine, summary: a symmetric rank-k update}
  geqrf: {<<: *routine, summary: QR factorisation}
  geqrf_tall: {<<: *routine, summary: the same of a tall matrix}
  geqrf_batched: {<<: *routine, summary: the same of a batch of small matrices}
  ormqr: {<<: *routine, summary: applying Householder reflectors}
  syevd: {<<: *routine, summary: symmetric eigenvalues by divide and conquer}
  syevj: {<<: *routine, summary: the same by Jacobi's method}
  syev_batched: {<<: *routine, summary: the same of a batch of small matrices}
  gesvdj: {<<: *routine, summary: SVD by Jacobi's method}
  gesvdj_batched: {<<: *routine, summary: the same of a batch of small matrices}
  geev: {<<: *routine, summary: general eigenvalues}
  sytrf: {<<: *routine, summary: LDL factorisation}
  fft: {<<: *routine, summary: an FFT}
  distance: {<<: *routine, summary: pairwise distances without a matmul}
  ctc: {<<: *routine, summary: the CTC loss}
  radix_sort: {<<: *routine, summary: a radix sort of one array}
  segmented_sort: {<<: *routine, summary: a radix sort of each of many long rows}
  block_sort: {<<: *routine, summary: a radix sort of short rows in shared memory}
  bitonic_sort: {<<: *routine, summary: a bitonic sort of tiny rows}
  split_top_k: {<<: *routine, summary: radix selection in rows that are split among blocks}
  binary_search: {<<: *routine, summary: binary searches}
  contended_atomics: {<<: *routine, summary: stores or atomic additions to a few cache lines}
  rnn: {<<: *routine, summary: the steps of a recurrent layer}
  rnn_backward: {<<: *routine, summary: their gradient}
  rnn_single: {<<: *routine, summary: either for one sequence}
  rnn_half: {<<: *routine, summary: either in 16 bits}
  rnn_persistent: {<<: *routine, summary: either with the weights in registers}
  int4_matmul: {<<: *routine, summary: a matmul of int4 weights}
  nf4_matmul: {<<: *routine, summary: a matmul of NF4 weights}
  int8_weight_matmul: {<<: *routine, summary: a matmul of int8 weights without tensor cores}

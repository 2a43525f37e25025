# The calls of the `expressions` suite. Each is a Python tuple of a function and its arguments, in the names of
# expressions.py. A group gives the range of each size, a condition on them, and how many cases to draw for each call.
# Calls under `backward` are measured in both passes.

factorisation:
  sizes: {n: [24, 20000]}
  dtypes: &lapack [float32, float32, float32, float64, float64, float64, complex64, complex128]
  where: n < 10000 or "complex" not in dtype
  count: 28
  calls:
    - linalg.cholesky, spd(n)
    - linalg.lu_factor, x(n, n)
    - linalg.inv, x(n, n)
other factorisation:
  sizes: {n: [64, 10000]}
  dtypes: *lapack
  count: 8
  calls:
    - linalg.slogdet, x(n, n)
    - linalg.lu, x(n, n)
    - torch.cholesky_inverse, tri(n)
    - linalg.matrix_exp, x(n, n) / n**0.5
solve:
  sizes: {n: [64, 16384], k: [0.3, 16384]}
  dtypes: *lapack
  where: n * k * n < 2e12 and (n < 10000 or "complex" not in dtype)
  count: 26
  calls:
    - partial(linalg.solve_triangular, upper=False), tri(n), x(n, k)
    - partial(linalg.solve_triangular, upper=True, left=False), tri(n).mT, x(k, n)
    - linalg.solve, x(n, n), x(n, k)
    - torch.cholesky_solve, x(n, k), tri(n)
syrk:
  sizes: {n: [128, 16384], k: [64, 16384]}
  dtypes: [float32, float64]
  count: 28
  calls:
    - syrk, x(n, k), x(n, n)
qr:
  sizes: {m: [64, 200000], n: [16, 8192]}
  dtypes: *lapack
  where: n <= m and m * n < 1e8
  count: 26
  calls:
    - linalg.qr, x(m, n)
    - torch.geqrf, x(m, n)
    - linalg.lstsq, x(m, n), x(m, 4)
square qr:
  sizes: {n: [128, 12000]}
  dtypes: [float32, float32, float64]
  count: 8
  calls:
    - linalg.qr, x(n, n)
large factorisation:
  sizes: {n: [4096, 36000]}
  dtypes: [float32, float64]
  count: 5
  calls:
    - linalg.cholesky, spd(n)
    - linalg.lu_factor, x(n, n)
    - partial(linalg.solve_triangular, upper=False), tri(n // 2), x(n // 2, n // 2)
eigenvalues:
  sizes: {n: [24, 8192]}
  dtypes: *lapack
  where: n < 5000 or "complex" not in dtype
  count: 22
  calls:
    - linalg.eigh, spd(n)
    - torch.ops.aten._linalg_eigh, spd(n), "L", False  # eigvalsh, which under a dispatch mode would find the vectors too
rare factorisation:
  sizes: {n: [48, 3000]}
  dtypes: [float32, float64]
  count: 6
  calls:
    - linalg.eig, x(n, n)
    - linalg.pinv, x(n, n)
    - linalg.ldl_factor, spd(n)
svd:
  sizes: {m: [32, 30000], n: [32, 3072]}
  dtypes: [float32, float32, float64]
  where: m * n < 2e7 and min(m, n) < 2600
  count: 24
  calls:
    - partial(linalg.svd, full_matrices=False), x(m, n)
    - torch.ops.aten._linalg_svd, x(m, n), False, False  # svdvals, likewise
square svd:
  sizes: {n: [128, 3072]}
  dtypes: [float32, float32, float64]
  count: 10
  calls:
    - linalg.svd, x(n, n)
batched factorisation:
  sizes: {b: [2, 100000], n: [3, 2048], k: [0.3, 512]}
  dtypes: [float32, float32, float64]
  where: 2e4 < b * n * n and b * n * (n + k) < 1.5e8 and k <= 2 * n
  count: 30
  calls:
    - linalg.cholesky, spd(b, n)
    - linalg.lu_factor, x(b, n, n)
    - linalg.inv, x(b, n, n)
    - linalg.solve, x(b, n, n), x(b, n, k)
    - partial(linalg.solve_triangular, upper=False), tri(b, n), x(b, n, k)
batched decomposition:
  sizes: {b: [2, 20000], n: [3, 384]}
  dtypes: [float32, float32, float64]
  where: b * n < 3000 or n <= 32 and b * n < 1e5
  count: 20
  calls:
    - linalg.eigh, spd(b, n)
    - linalg.svd, x(b, n, n)
batched qr:
  sizes: {b: [2, 512], n: [4, 384]}
  dtypes: [float32, float64]
  where: b * n < 8000
  count: 12
  calls:
    - linalg.qr, x(b, n, n)

complex matmul:
  sizes: {m: [16, 8192], n: [128, 8192], k: [64, 8192]}
  dtypes: [complex64, complex128]
  count: 50
  calls:
    - torch.mm, x(m, k), x(k, n)
small complex matmul:
  sizes: {b: [4, 4096], m: [8, 1024], n: [8, 1024], k: [8, 1024]}
  dtypes: [complex64, complex128]
  where: 1e7 < b * m * n * k < 1e11
  count: 12
  calls:
    - torch.bmm, x(b, m, k), x(b, k, n)
    - torch.mv, x(16 * m, 16 * k), x(16 * k)
narrow matmul:
  sizes: {m: [32, 16384, 16], n: [512, 16384, 16], k: [512, 16384, 16]}
  dtypes: [bfloat16]
  count: 24
  calls:
    - torch._int_mm, int8(m, k), int8(n, k).mT
    - torch._int_mm, int8(m, k), int8(k, n)
    - partial(torch._scaled_mm, out_dtype=torch.bfloat16), fp8(m, k), fp8(n, k).mT, scale(m, 1), scale(1, n)
scaled matmul:
  sizes: {m: [32, 16384, 16], n: [512, 16384, 16], k: [512, 16384, 16]}
  dtypes: [bfloat16]
  count: 8
  calls:
    - F.scaled_mm, fp8(m, k), fp8(n, k).mT, scale(), F.ScalingType.TensorWise, scale(), F.ScalingType.TensorWise
weight-only matmul:
  sizes: {m: [0.2, 4096], n: [1024, 32768, 128], k: [1024, 20480, 128]}
  dtypes: [bfloat16]
  where: n * k < 3e8
  count: 56
  calls:
    - torch._weight_int4pack_mm, x(m, k), int4(n, k), 128, x(k // 128, n, 2)
    - nf4_linear(n, k), x(m, k)
int8 weights:
  sizes: {m: [0.5, 1024], n: [1024, 16384, 128], k: [1024, 8192, 128]}
  dtypes: [bfloat16]
  count: 12
  calls:
    - torch._weight_int8pack_mm, x(m, k), int8(n, k), x(n)
    - int8_linear(n, k), x(8 * m, k).half()
    - nf4_dequantize(n, k),

fft:
  sizes: {b: [0.2, 1000000], n: [32, 134217728]}
  dtypes: [complex64, complex64, complex128]
  where: 3e5 < b * n < 2e8
  count: 70
  calls:
    - fft.fft, x(b, n)
real fft:
  sizes: {b: [0.2, 1000000], n: [32, 134217728]}
  dtypes: [float32, float32, float64]
  where: 3e5 < b * n < 2e8
  count: 26
  calls:
    - fft.rfft, x(b, n)
    - fft.irfft, x(b, n // 2 + 1) * 1j
    - fft.fft, x(b, n)
fft of images:
  sizes: {b: [0.2, 4096], m: [32, 16384], n: [32, 16384]}
  dtypes: [float32, float32, float64]
  where: 3e5 < b * m * n < 2e8 and m / 4 <= n <= 4 * m
  count: 20
  calls:
    - fft.fft2, x(b, m, n) * 1j
    - fft.rfft2, x(b, m, n)
    - fft.irfft2, x(b, m, n // 2 + 1) * 1j
    - partial(fft.ifft, dim=1), x(b, m, n) * 1j
fft of volumes:
  sizes: {n: [48, 560]}
  dtypes: [float32, float64]
  count: 10
  calls:
    - fft.fftn, x(n, n, n) * 1j
    - fft.rfftn, x(n, n, n)

distance:
  sizes: {m: [128, 32768], n: [128, 32768], k: [2, 2048]}
  dtypes: [float32, float32, float32, float64]
  where: m * n < 2e8 and m * n * k < 4e10
  count: 14
  calls:
    - torch.cdist, x(m, k), x(n, k)
    - partial(torch.cdist, p=1), x(m, k), x(n, k)
    - partial(torch.cdist, p=3), x(m, k), x(n, k)
    - partial(torch.cdist, compute_mode="donot_use_mm_for_euclid_dist"), x(m, k), x(n, k)
    - torch.pdist, x(min(m, n), k)
distance gradient:
  sizes: {m: [128, 4096], n: [128, 4096], k: [2, 512]}
  dtypes: [float32]
  where: m * n * k < 5e8
  count: 6
  backward:
    - partial(torch.cdist, p=1), x(m, k), x(n, k)
    - torch.pdist, x(m, k)

sort:
  sizes: {n: [8192, 200000000]}
  dtypes: &keys [float32, float32, float32, bfloat16, float64, int64, int32]
  count: 30
  calls:
    - torch.sort, x(n)
sort of rows:
  sizes: &rows {m: [2, 1000000], n: [8, 4000000]}
  dtypes: *keys
  where: 1e5 < m * n < 1.5e8
  count: 76
  calls:
    - torch.sort, x(m, n)
top-k:
  sizes: {m: [0.3, 100000], n: [32, 100000000], k: [1, 4096]}
  dtypes: [float32, float32, float32, bfloat16, float16, float64]
  where: 1e5 < m * n < 3e8 and 4 * k <= n
  count: 110
  calls:
    - torch.topk, x(m, n), k
top-k of short rows:
  sizes: {m: [8, 500000], n: [16, 8000], k: [1, 128]}
  dtypes: [float32, bfloat16]
  where: 3e4 < m * n < 5e7 and 4 * k <= n and (n < 400 or m < 200)
  count: 24
  calls:
    - torch.topk, x(m, n), k
selection:
  sizes: {m: [0.5, 100000], n: [32, 4000000]}
  dtypes: [float32, float32, bfloat16]
  where: 2e5 < m * n < 8e7
  count: 12
  calls:
    - torch.sort, x(n, m), 0
    - torch.kthvalue, x(m, n), n // 3
    - torch.median, x(m, n), 1
    - torch.multinomial, x(m, n).abs(), 1
    - torch.multinomial, x(m, n).abs(), 16, True
search:
  sizes: {m: [100000, 60000000], n: [16, 100000000]}
  dtypes: [float32]
  count: 12
  calls:
    - torch.searchsorted, x(n).sort()[0], x(m)
    - torch.unique, uniform(m, n)
    - partial(torch.unique, return_inverse=True, return_counts=True), uniform(m, n)
    - torch.bincount, uniform(m, min(n, 2**24))
    - torch.histc, x(m), min(n, 2**20), -3, 3
flat array:
  sizes: {n: [100000, 100000000]}
  dtypes: [float32]
  count: 6
  calls:
    - torch.median, x(n)
    - partial(torch.randperm, device=device), n
    - torch.unique_consecutive, ordered(n, n // 4)
    - torch.isin, uniform(n // 4, n), uniform(n // 64, n)
    - torch.mode, uniform(n // 1024 * 1024, 100).view(-1, 1024)
    - torch.nonzero, x(n) > 0.5
    - getitem, x(n), x(n) > 0
    - torch.masked_scatter, x(n), x(n) > 0, x(n)
    - torch.repeat_interleave, x(n // 4), uniform(n // 4, 8)

scan:
  sizes: {m: [0.1, 1000000], n: [8, 200000000]}
  dtypes: [float32, float32, float32, bfloat16, float64, int64]
  where: 3e5 < m * n < 2.5e8 and (m == 1 or n < 2e6)
  count: 56
  calls:
    - torch.cumsum, x(m, n), 1
other scan:
  sizes: {m: [2, 1000000], n: [8, 200000]}
  dtypes: [float32, float32, bfloat16, float64]
  where: 3e5 < m * n < 1.5e8
  count: 14
  calls:
    - torch.cumsum, x(n, m), 0
    - torch.cumsum, x(4, n // 4, m), 1
    - torch.cumprod, x(m, n), 1
    - torch.cummax, x(m, n), 1
    - torch.logcumsumexp, x(m, n), 1
long scan:
  sizes: {n: [100000, 20000000]}
  dtypes: [float32]
  count: 5
  calls:
    - torch.cummax, x(n), 0
    - torch.logcumsumexp, x(n), 0

random look-up:
  sizes: {m: [200000, 100000000], n: [4096, 1000000000]}
  dtypes: &values [float32, float32, float32, bfloat16, float64]
  count: 22
  calls:
    - getitem, x(n), uniform(m, n)
    - torch.gather, x(n), 0, uniform(m, n)
    - torch.index_select, x(n), 0, uniform(m, n)
    - Tensor.scatter_, x(n), 0, uniform(m, n), x(m)
    - Tensor.scatter_add_, x(n), 0, uniform(m, n), x(m)
    - Tensor.index_add_, x(n), 0, uniform(m, n), x(m)
other look-up:
  sizes: {m: [1000000, 60000000], n: [1000000, 500000000], k: [1, 4096]}
  dtypes: [float32, float32, bfloat16]
  count: 8
  calls:
    - getitem, x(n), ordered(m, n)
    - getitem, x(n), uniform(m, n).int()
    - getitem, x(m), ordered(m, m) + uniform(m, k) - k
    - torch.gather, x(m), 0, torch.arange(m, device=device)
    - torch.take, x(n), uniform(m, n)
    - getitem, x(n // 1024, 1024), (uniform(m, n // 1024), uniform(m, 1024))
    - setitem, x(n), uniform(m, n), x(m)
    - Tensor.index_put_, x(n), (uniform(m, n),), x(m), True
    - Tensor.scatter_add_, x(n), 0, ordered(m, n), x(m)
    - Tensor.scatter_add_, x(4 * k), 0, uniform(m // 4, 4 * k), x(m // 4)
    - Tensor.scatter_reduce_, x(n), 0, uniform(m, n), x(m), "amax"
look-up of rows:
  sizes: {m: [2048, 20000000], n: [512, 20000000], k: [2, 8192]}
  dtypes: [float32, float32, bfloat16]
  where: 2e6 < m * k < 3e8 and n * k < 1.5e9
  count: 16
  calls:
    - getitem, x(n, k), uniform(m, n)
    - torch.index_select, x(n, k), 0, uniform(m, n)
    - Tensor.index_add_, x(n, k), 0, uniform(m, n), x(m, k)
    - setitem, x(n, k), uniform(m, n), x(m, k)
    - torch.gather, x(n, k), 0, uniform(m, n)[:, None].expand(m, k)
    - Tensor.scatter_add_, x(n, k), 0, uniform(m, n)[:, None].expand(m, k), x(m, k)
    - Tensor.index_put_, x(n, k), (uniform(m, n),), x(m, k), True
bag:
  sizes: {m: [1024, 100000], n: [10000, 10000000], k: [16, 512], b: [2, 128]}
  dtypes: [float32, float32, float16]
  where: m * b * k < 1e9 and n * k < 1e9
  count: 12
  backward:
    - F.embedding_bag, uniform(m * b, n).view(m, b), x(n, k)
look-up along an axis:
  sizes: {m: [16, 100000], n: [64, 200000], k: [16, 100000]}
  dtypes: [float32, float32, bfloat16]
  where: 1e6 < m * k < 1e8 and m * n < 5e8
  count: 12
  calls:
    - torch.gather, x(m, n), 1, uniform(m * k, n).view(m, k)
    - torch.gather, x(n, m), 0, uniform(m * k, n).view(k, m)
    - torch.index_select, x(m, n), 1, uniform(k, n)
    - Tensor.scatter_add_, x(m, n), 1, uniform(m * k, n).view(m, k), x(m, k)

efficient attention:  # which older cards run in 16 bits, and an H100 only if it is asked to
  sizes: {b: [1, 64], t: [128, 8192, 8], n: [32, 512, 8]}
  dtypes: [float16, bfloat16]
  where: 4096 <= b * t <= 32768
  count: 56
  backward:
    - efficient_attention, x(b, 8, t, n), x(b, 8, t, n), x(b, 8, t, n), None, 0.0, True
    - efficient_attention, x(b, 8, t, n), x(b, 8, t, n), x(b, 8, t, n), x(b, 1, t, t)
rms norm:
  sizes: {m: [256, 262144], n: [64, 16384, 8]}
  dtypes: [bfloat16, bfloat16, float16, float32]
  where: 1e6 < m * n < 3e8
  count: 24
  backward:
    - nn.RMSNorm(n), x(m, n)
recurrent:
  sizes: {t: [16, 512], b: [1, 512], k: [64, 2048, 8], n: [64, 2048, 8], layers: [1, 4]}
  dtypes: [float32, float32, float16, bfloat16]
  where: t * b * n * layers < 1.5e8 and n / 4 <= k <= 4 * n
  count: 40
  backward:
    - nn.LSTM(k, n, layers), x(t, b, k)
other recurrent:
  sizes: {t: [16, 512], b: [1, 512], k: [64, 2048, 8], n: [64, 2048, 8], layers: [1, 3]}
  dtypes: [float32, float32, float16, bfloat16]
  where: t * b * n * layers < 1e8 and n / 4 <= k <= 4 * n
  count: 14
  backward:
    - nn.GRU(k, n, layers), x(t, b, k)
    - nn.LSTM(k, n, layers, bidirectional=True, batch_first=True), x(b, t, k)
    - nn.RNN(k, n, layers), x(t, b, k)
recurrent cell:
  sizes: {b: [64, 8192], n: [128, 2048, 8]}
  dtypes: [float32, float16]
  count: 3
  backward:
    - nn.LSTMCell(n, n), x(b, n)
    - nn.GRUCell(n, n), x(b, n)

element-wise:
  sizes: {m: [512, 16384], n: [512, 8192]}
  dtypes: [float32, float32, float64]
  count: 4
  calls:
    - torch.digamma, x(m, n).abs()
    - torch.special.i0, x(m, n)
    - torch.special.bessel_j0, x(m, n)
    - torch.special.ndtri, x(m, n).sigmoid()
    - torch.special.zeta, x(m, n).abs() + 1, x(m, n).abs()
    - torch.igamma, x(m, n).abs(), x(m, n).abs()
    - torch.asinh, x(m, n)
    - torch.sin, x(m, n)
    - torch.pow, x(m, n).abs(), x(m, n)
    - torch.exp, x(m, n) * 1j
    - torch.mul, x(m, n) * 1j, x(m, n) * 1j
    - torch.abs, x(m, n) * 1j
    - torch.poisson, x(m, n).abs() * 10
    - torch._standard_gamma, x(m, n).abs()
    - torch.aminmax, x(m, n)
    - torch.count_nonzero, x(m, n)
    - torch.logsumexp, x(m, n), 1
    - torch.std, x(m, n), 1
    - torch.argmax, x(m, n), 1
    - torch.tril, x(m, n)
    - linalg.cross, x(m * n // 4, 3), x(m * n // 4, 3)
    - torch.addr, x(m, n), x(m), x(n)
    - torch.addmv, x(m), x(m, n), x(n)
    - torch.renorm, x(m, n), 2, 0, 1.0
loss:
  sizes: {m: [512, 16384], n: [512, 8192, 2]}
  dtypes: [float32]
  count: 3
  backward:
    - F.glu, x(m, n)
    - F.logsigmoid, x(m, n)
    - F.binary_cross_entropy_with_logits, x(m, n), uniform(m * n, 2).view(m, n).float()
    - F.multi_margin_loss, x(m, n), uniform(m, n)
ctc:
  sizes: {t: [100, 1500], b: [4, 128], n: [32, 4096]}
  dtypes: [float32]
  count: 6
  backward:
    - F.ctc_loss, x(t, b, n).log_softmax(2), uniform(b * (t // 5), n - 1).view(b, -1) + 1, (t,) * b, (t // 5,) * b
image:
  sizes: {b: [1, 128], c: [3, 256], n: [32, 512, 4]}
  dtypes: [float32, float32, float16]
  where: 1e6 < b * c * n * n < 4e7
  count: 6
  backward:
    - partial(F.grid_sample, align_corners=False), x(b, c, n, n), warp(b, n, n)
    - partial(F.interpolate, scale_factor=0.5, mode="bilinear", antialias=True), x(b, c, n, n)
    - F.adaptive_max_pool2d, x(b, c, n, n), 7
    - F.unfold, x(b, c, n, n), 3
    - F.pixel_unshuffle, x(b, c, n, n), 2
    - F.pad, x(b, c, n, n), (2, 2, 2, 2), "reflect"
volume:
  sizes: {b: [1, 16], c: [8, 128, 8], n: [16, 128, 4]}
  dtypes: [float32, float32, float16]
  where: 1e6 < b * c * n**3 < 3e7
  count: 5
  backward:
    - F.max_pool3d, x(b, c, n, n, n), 2
    - F.avg_pool3d, x(b, c, n, n, n), 2
    - partial(F.interpolate, scale_factor=2, mode="trilinear"), x(b, c, n, n, n)
    - partial(F.interpolate, scale_factor=2), x(b, c, n, n, n)
    - partial(F.grid_sample, align_corners=False), x(b, c, n, n, n), warp(b, n, n, n)
    - nn.Conv3d(c, c, 3, padding=1), x(b, c, n, n, n)

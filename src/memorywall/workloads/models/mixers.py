"""The layers that mix positions: attention, with a window or a latent cache, and linear attention."""

from typing import Any

from memorywall.workloads.builder import Value
from memorywall.workloads.models.layers import Layers
from memorywall.workloads.models.transformer import HeadAttention, LatentAttention, LinearAttention

_Sizes = dict[str, Any]
_SCAN_CHUNK = 64  # positions that linear attention takes at a time in a prefill


class Mixers:
    def __init__(self, nn: Layers) -> None:
        self.nn = nn
        self._angles = nn.array("rotary_angles", nn.new, nn.model.head_width)
        self._lent: dict[int | None, tuple[Value, Value]] = {}  # keys and values, by their window
        mixers = (block.mixer for block in nn.model.blocks)
        self._lends = any(isinstance(mixer, HeadAttention) and mixer.borrows_cache for mixer in mixers)

    def mix(self, mixer: HeadAttention | LatentAttention | LinearAttention, x: Value) -> Value:
        """Returns this GPU's part of the sum over the heads."""
        nn = self.nn
        match mixer:
            case HeadAttention():
                return nn.linear("attention_out", self._attend(mixer, x), x.columns, mixer.out_bias)
            case LatentAttention():
                return nn.linear("attention_out", self._attend_latent(mixer, x), x.columns)
            case LinearAttention():
                return nn.linear("recurrence_out", self._recur(mixer, x), x.columns)

    def _attend(self, mixer: HeadAttention, x: Value) -> Value:
        nn = self.nn
        heads, kv_heads = nn.share(mixer.heads), nn.share(mixer.kv_heads)
        of_queries, of_keys = (
            heads * mixer.head_width,
            kv_heads * mixer.head_width * (not mixer.borrows_cache),
        )
        widths = of_queries, of_keys, of_keys * (not mixer.keys_are_values), of_queries * mixer.gated
        qkv = nn.linear("qkv", x, sum(widths), mixer.qkv_bias, k_proj=widths[1], v_proj=widths[2])
        *_, values, gate = qkv.split(*widths)
        if mixer.qk_norm:
            of_heads = mixer.head_width * (1 if mixer.borrows_cache else 2)
            nn.weights("qk_norm.weight", 1, of_heads if mixer.qk_norm == "head" else of_queries + of_keys)
        if mixer.sinks:
            nn.weights("sinks", 1, heads)
        both = qkv.split(of_queries + of_keys)[0]
        queries, keys = nn.rowwise("rotary", both, self._angles).split(of_queries, of_keys)
        if mixer.borrows_cache:
            keys, values = self._lent[mixer.window]
        else:
            keys, values = self._stored(mixer, keys, keys if mixer.keys_are_values else values)
        sizes: _Sizes = {"k": mixer.head_width, "group": heads // kv_heads}
        mixed = self._over_windows(mixer, queries, keys, values, nn.batch * heads, sizes)
        return nn.rowwise("gate", gate, mixed, name="attention_gate") if mixer.gated else mixed

    def _stored(self, mixer: HeadAttention, keys: Value, values: Value) -> tuple[Value, Value]:
        """Returns the keys and values to attend to: the KV cache, unless a prompt is longer than it."""
        nn = self.nn
        kept = min(nn.context, mixer.window or nn.context)
        cached = nn.cached("keys", keys, kept), nn.cached("values", values, kept)
        seen = (keys, values) if nn.new > kept else cached
        if self._lends:
            self._lent[mixer.window] = seen
        return seen

    def _over_windows(
        self, mixer: HeadAttention, queries: Value, keys: Value, values: Value, heads: int, sizes: _Sizes
    ) -> Value:
        nn, window = self.nn, mixer.window
        if not window or nn.context <= window:
            return nn.attention(queries, keys, values, m=nn.new, n=nn.context, batch=heads, **sizes)
        if nn.new == 1:
            seen = (nn.context - 1) % window + 1 if mixer.chunked else window
            keys, values = keys.last(nn.batch * seen), values.last(nn.batch * seen)
            return nn.attention(queries, keys, values, n=seen, batch=heads, **sizes)
        if not mixer.chunked:
            return nn.attention(
                queries, keys, values, m=nn.new, n=nn.new, batch=heads, window=window, **sizes
            )
        # Each chunk is a sequence of its own.
        mixed, (whole, rest) = nn.array("attention", queries.rows, queries.columns), divmod(nn.new, window)
        for part, chunks, length in ((Value.first, whole, window), (Value.last, 1, rest)):
            if length:
                *inputs, out = (
                    part(value, nn.batch * chunks * length) for value in (queries, keys, values, mixed)
                )
                nn.call("attention", *inputs, out=out, m=length, n=length, batch=heads * chunks, **sizes)
        return mixed

    def _attend_latent(self, mixer: LatentAttention, x: Value) -> Value:
        """Every GPU has the whole latent cache, and its share of the heads."""
        nn, heads = self.nn, self.nn.share(mixer.heads)
        key_width, latent_width = mixer.plain_width + mixer.rotary_width, mixer.kv_rank + mixer.rotary_width
        of_queries = mixer.query_rank or heads * key_width
        down = nn.linear("qkv", x, of_queries + latent_width, kv_down=latent_width)
        scales = nn.weights("latent_norm.weight", 1, (mixer.query_rank or 0) + mixer.kv_rank)
        nn.rowwise("multiply", down, scales, out=down, name="latent_norm")
        queries, latent = down.split(of_queries, latent_width)
        if mixer.query_rank:
            queries = nn.linear("query_up", queries, heads * key_width)
        turning = queries.split(heads * mixer.rotary_width)[0]
        nn.rowwise("rotary", turning, self._angles, out=turning, name="rotary")
        cache = nn.cached("latent", latent, nn.context)
        if nn.new == 1:
            return self._absorbed(mixer, queries, cache, heads)
        up = nn.linear(
            "kv_up", latent.split(mixer.kv_rank)[0], heads * (mixer.plain_width + mixer.value_width)
        )
        keys, values = up.split(heads * mixer.plain_width, heads * mixer.value_width)
        mixed = nn.array("attention", x.rows, values.columns)
        # Keys are wider than values. Heads of their mean width do as much arithmetic.
        sizes: _Sizes = {
            "m": nn.new,
            "n": nn.new,
            "k": (key_width + mixer.value_width) // 2,
            "batch": nn.batch * heads,
        }
        return nn.call("attention", queries, keys, values, out=mixed, **sizes)

    def _absorbed(self, mixer: LatentAttention, queries: Value, cache: Value, heads: int) -> Value:
        """Runs MLA decode with the query in the latent space, so keys and values are never materialised."""
        nn, rank = self.nn, mixer.kv_rank
        up = nn.matrix("kv_up", heads * (mixer.plain_width + mixer.value_width), rank)
        of_keys, of_values = up.first(heads * mixer.plain_width), up.last(heads * mixer.value_width)
        each_head: _Sizes = {"m": nn.batch, "batch": heads}
        inner = nn.call(
            "gemm", queries, of_keys, name="absorb_keys", n=rank, k=mixer.plain_width, **each_head
        )
        sizes: _Sizes = {"n": nn.context, "k": cache.columns, "batch": nn.batch * heads, "group": heads}
        inner = nn.call("latent_attention", inner, cache, name="attention", **sizes)
        mixed = nn.call(
            "gemm",
            inner,
            of_values,
            name="absorb_values",
            n=mixer.value_width,
            k=rank,
            layout="NT",
            **each_head,
        )
        return mixed.viewed(nn.batch, heads * mixer.value_width)

    def _recur(self, mixer: LinearAttention, x: Value) -> Value:
        nn, heads = self.nn, self.nn.share(mixer.value_heads)
        of_keys, of_values = nn.share(mixer.key_heads) * mixer.key_width, heads * mixer.value_width
        channels = 2 * of_keys + of_values
        # Also a gate for the result, and for each head how much to forget and how much to write.
        qkv, gate = nn.linear("recurrence_in", x, channels + of_values + 2 * heads).split(channels, of_values)
        nn.weights("recurrence.weight", 1, 2 * heads + mixer.value_width)
        nn.weights("convolution.weight", mixer.taps, channels)
        recent = nn.array("recent_inputs", nn.batch * max(mixer.taps - 1, 1), channels, "kv_cache")
        state = nn.array("state", nn.batch * heads * mixer.key_width, mixer.value_width, "kv_cache", "fp32")
        nn.rowwise("recur", qkv, recent, out=qkv, name="convolution")
        mixed = nn.array("recurrence", x.rows, of_values)
        if nn.new == 1:
            nn.rowwise("recur", qkv, state, out=mixed)
        else:
            # Each chunk's update of the state, a scan over those, and each chunk's reading of its state.
            queries, keys, values = qkv.split(of_keys, of_keys, of_values)
            chunks: _Sizes = {"n": mixer.value_width, "batch": nn.batch * heads * -(-nn.new // _SCAN_CHUNK)}
            states = nn.call("gemm", keys, values, name="updates", m=mixer.key_width, k=_SCAN_CHUNK, **chunks)
            nn.rowwise("recur", states, state, out=states, name="scan")
            nn.call("gemm", queries, states, out=mixed, m=_SCAN_CHUNK, k=mixer.key_width, **chunks)
        return nn.rowwise("gate", gate, mixed, name="recurrence_gate")

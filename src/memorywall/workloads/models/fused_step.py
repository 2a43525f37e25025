"""The step of today's models, with the small kernels between its matmuls fused."""

from functools import partial

from memorywall.workloads.builder import Value
from memorywall.workloads.models.layers import Layers
from memorywall.workloads.models.mixers import Mixers
from memorywall.workloads.models.transformer import DecoderBlock, Experts, Mlp


def fused_step(nn: Layers) -> Value:
    """Builds a step with fused kernels, and returns the logits.

    `change` is what the last layer adds to the residual stream `x`. The next norm's kernel adds it.
    """
    model, mixers = nn.model, Mixers(nn)
    table = nn.embedding("token_embedding", model.vocabulary)
    x = change = nn.look_up(table)
    block_inputs = _block_inputs(nn, x)
    for block in nn.blocks():
        if block.parallel:
            normed = _add_and_norm(nn, "block_norm", x, change, block.norms)
            change = nn.all_reduce(mixers.mix(block.mixer, normed) + _feed_forward(nn, block, normed))
        else:
            change = nn.all_reduce(mixers.mix(block.mixer, _add_and_norm(nn, "attention_norm", x, change, 1)))
            normed = _add_and_norm(nn, "mlp_norm", x, change, block.norms - 1)
            change = nn.all_reduce(_feed_forward(nn, block, normed))
        del normed
        if block_inputs:
            gate = nn.linear(
                "input_gate", _add_and_norm(nn, "input_norm", x, change, 1), block_inputs.columns
            )
            change = nn.linear("input_out", nn.rowwise("gate", gate, block_inputs), model.width)
    last = x.last(nn.batch), change.last(nn.batch)
    return nn.logits(_add_and_norm(nn, "final_norm", *last, 1 + model.final_norm_bias), table)


def _add_and_norm(nn: Layers, name: str, x: Value, change: Value, norms: int) -> Value:
    """Adds `change` to the residual and normalises, in one kernel that also does any norms on `change`."""
    scales = nn.weights(f"{name}.weight", norms)
    return nn.call("add_norm", change, x, scales, name=name, m=x.rows, n=x.columns)


def _block_inputs(nn: Layers, embedded: Value) -> Value | None:
    """Returns one block's part of the per-layer embeddings, if the model has those."""
    if not nn.model.block_inputs:
        return None
    vocabulary, width = nn.model.block_inputs
    table = nn.embedding("block_inputs", vocabulary, nn.model.layers * width)
    nn.weights("block_inputs_norm.weight", 1, width)
    inputs = nn.look_up(table, "embed_block_inputs") + nn.linear("project_inputs", embedded, table.columns)
    return inputs.split(width)[0]


def _feed_forward(nn: Layers, block: DecoderBlock, x: Value) -> Value:
    if block.experts and block.mlp:
        return (_experts(nn, block.experts, x) + _mlp(nn, block.mlp, x)).named("add_shared_expert")
    if block.experts:
        return _experts(nn, block.experts, x)
    assert block.mlp
    return _mlp(nn, block.mlp, x)


def _gated(nn: Layers, both: Value, name: str) -> Value:
    return nn.rowwise("gate", *both.split(both.columns // 2, both.columns // 2), name=name)


def _mlp(nn: Layers, mlp: Mlp, x: Value) -> Value:
    width = nn.share(mlp.width)
    if mlp.gated:
        hidden = _gated(nn, nn.linear("mlp_up", x, 2 * width, mlp.bias, gate_proj=width), "mlp_gate")
    else:
        hidden = nn.rowwise("gelu", nn.linear("mlp_up", x, width, mlp.bias), name="mlp_activation")
    result = nn.linear("mlp_down", hidden, x.columns, mlp.bias)
    if mlp.has_own_gate:
        return nn.rowwise("gate", result, _scores(nn, "shared_expert_gate", x, 1), name="gate_shared_expert")
    return result


def _scores(nn: Layers, name: str, x: Value, count: int) -> Value:
    weights = nn.weights(f"{name}.weight", count)
    return nn.call("gemm", x, weights, name=name, m=x.rows, n=count, k=x.columns, layout="NT")


def _experts(nn: Layers, experts: Experts, x: Value) -> Value:
    """Runs an MoE layer. Tokens are copied in expert order, and only active experts' weights are read."""
    choices, in_use = x.rows * experts.chosen, experts.in_use(x.rows)

    def grouped(rows: Value, name: str, outputs: int, out: Value | None = None) -> Value:
        weights = nn.matrix(name, experts.count * outputs, rows.columns).first(in_use * outputs)
        if experts.bias:  # the next small kernel adds it
            nn.weights(f"{name}.bias", experts.count, outputs)
        return nn.matmul("grouped_gemm", name, rows, weights, out=out, m=choices, n=outputs, batch=in_use)

    if experts.bias:
        nn.weights("router.bias", 1, experts.count)
    scores = _scores(nn, "router", x, experts.count)
    picks = nn.call("top_k", scores, m=x.rows, n=experts.count, k=experts.chosen)
    nn.rowwise("sort", picks.viewed(1, choices), name="sort_choices")
    hidden = nn.call("embedding", x, name="gather_tokens", m=choices, n=x.columns)
    width = nn.share(experts.width)
    parts = {"experts_gate_proj": width}
    hidden = _gated(
        nn, nn.fused(partial(grouped, hidden), "experts_up", choices, 2 * width, parts), "experts_gate"
    )
    hidden = grouped(hidden, "experts_down", x.columns)
    return nn.call("weighted_sum", hidden, picks, name="mix_experts", m=x.rows, n=x.columns, k=experts.chosen)

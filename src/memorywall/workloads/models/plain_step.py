"""GPT-2's step, written as its plain PyTorch code is. It has the variables of the step that is measured."""

from memorywall.workloads.builder import Value
from memorywall.workloads.models.layers import Layers


def plain_step(nn: Layers) -> Value:
    model = nn.model
    heads, hidden_width = nn.share(model.heads), nn.share(model.mlp_width)
    width = heads * model.head_width
    wte = nn.embedding("token_embedding", model.vocabulary)
    wpe = nn.weights("position_embedding", model.max_context)

    def norm(name: str, x: Value) -> Value:
        return nn.call("layer_norm", x, nn.weights(f"{name}.weight", 2), name=name, m=x.rows, n=x.columns)

    def positions() -> Value:
        return nn.rowwise("embedding", wpe.first(nn.context).last(nn.new), name="embed_positions")

    def attend(qkv: Value) -> Value:
        queries, keys, values = qkv.split(width, width, width)
        keys, values = nn.cached("keys", keys, nn.context), nn.cached("values", values, nn.context)
        return nn.attention(
            queries, keys, values, m=nn.new, n=nn.context, k=model.head_width, batch=nn.batch * heads
        )

    def summed(name: str, x: Value, bias: bool) -> Value:
        return nn.all_reduce(nn.linear(name, x, model.width, bias))

    x = (nn.look_up(wte) + positions()).named("add_positions")
    for _ in nn.blocks():
        fused = nn.linear("qkv", norm("attention_norm", x), 3 * width, model.attention_bias)
        mixed = attend(fused)
        x = (x + summed("attention_out", mixed, model.attention_bias)).named("attention_residual")
        hidden = nn.rowwise("gelu", nn.linear("mlp_up", norm("mlp_norm", x), hidden_width, model.mlp_bias))
        x = (x + summed("mlp_down", hidden, model.mlp_bias)).named("mlp_residual")
    return nn.logits(norm("final_norm", nn.last_tokens(x)), wte)

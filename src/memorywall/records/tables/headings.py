"""Other names for our columns. A table that used one unseen would be answered as if it lacked the column.

Both the heading and a cell must fit, so `gpu` with `4` under it is `gpus`, and `gpu` with `H100` is not.
"""

import re
from collections.abc import Collection
from difflib import SequenceMatcher
from typing import NamedTuple


class Alias(NamedTuple):
    """Patterns that recognise a renamed column. `heading` matches its words, spaced and less `_FILLERS`."""

    column: str
    heading: str
    cell: str  # a value of the column, other than its default

    def fits_cell(self, cell: str) -> bool:
        return bool(re.fullmatch(self.cell, cell[:80].lower()))


_FILLERS = {"of", "the", "total", "size", "sz", "dim", "degree", "len", "length", "is", "use", "used"}
_FILLERS |= {"kernel", "op", "attn", "attention", "self"}
_COUNTING = {"n", "num", "number", "no", "nr", "nb", "count", "counts", "cnt", "qty", "quantity", "amount"}
# With one of these, a heading names a label or a measurement, as in `batch_id` or `frequency_mhz`.
_OTHER_THINGS = re.compile(
    r"\b(id|idx|index|name|label|title|note|comment|site|cells|date|time|latency|seconds|[mun]s|[mg]hz"
    r"|bytes|[kmg]i?b|mem|util\w*|percent|pct|error|price|cost|hours|predicted)\b|\b(no|nr|number)$"
    r"|\b(clocks?|clk|(gpu|cpu|sm|core|boost|base|graphics|memory|dram|hbm) freq\w*)\b"
)

_WHOLE = r"(tp|x|×)? ?(\d+([,.'’\s]\d{3})*([.,]0*)?|[\d.,]+e\+?\d+) ?(x|×|k|gpus?)?"
_NOT_ONE = rf"(?!1([.,]0)?$){_WHOLE}"
_SEVERAL = rf"(?![01]([.,]0)?$){_WHOLE}"
# `4090` or `980` names a card.
_NO_MODEL = r"(?!(?!(128|256|512)\b)\d{3,}(\.0)?$)"
_YES = r"true|yes|y|t|1(\.0)?"
_NARROW = r".*((int|fp|nf|float|q|w)[2-8](?!\d)|[2-8][ -]?bit|e[45]m[23]|awq|gptq|bnb|bitsandbytes|gguf).*"
_FLOAT = r"(torch\.)?(b?f|fp|b?float)(16|32)|half"
_BITS = r"[2-8](\.\d+)?"
_CARD = "gpu|device|card|accelerator|chip"
_KIND = r"(.* )?(order|mode|form|format|type|variant|kind)"
_REPEATS = "calls|invocations|launches|occurr?ences|repeats|repetitions|executions|multiplicity"

_CALLS = Alias(
    "calls",
    rf"(.* )?n?({_REPEATS})( .*)?|n?(count|repeat|reps|times( \w+)?|iterations|iters|runs|instances|steps)"
    r"|(call|invocation|launch|occurr?ence|repeat|rep|repetition|exec|execution|iter|iteration|run|instance"
    r"|step|loop|time) count|(\w+ )?(frequency|freq)|niter|loops|copies|mult|multiplier|how many( times)?"
    r"|occurr?ence|repetition|called|ncall",
    _NOT_ONE,
)
_GPUS = Alias(
    "gpus",
    rf"(.* )?n?(gpus|tp|tensor ?parallel\w*|model ?parallel\w*)( .*)?|n({_CARD})s?"
    rf"|({_CARD})(s|s? count)|world|ranks|rank count|shards|nprocs?|mp|parallel|parallelism",
    _SEVERAL,
)
_SHARED = (
    Alias("dtype", r"(data|element|compute|input)? ?(d?type|precision|prec)", rf"{_FLOAT}|[tf]\w+|double"),
    Alias("batch", r"(.* )?n?(micro)?batch(es|size|count)?( .*)?|b|bs|bsz|mbs", _SEVERAL),
    _GPUS,
    Alias("gpus", _CARD, _NO_MODEL + _SEVERAL),
    _CALLS,
)
KERNEL_ALIASES = (
    *_SHARED,
    Alias("op", r"|operation|operator|routine|function", r"[a-z_]+"),
    Alias("group", r"(.* )?(groups?|gqa|n?kv ?heads?|heads? kv|key value heads?)( .*)?|hkv|h kv", _WHOLE),
    Alias("batch", r"(q |query )?n?heads?( q)?( count)?", _SEVERAL),
    Alias("calls", r"n?(layers|(layer|blocks?) count)|nblocks", _NOT_ONE),
    Alias("causal", r"(.* )?(is|non)?causal\w*( .*)?|mask(ed|ing| type)?", rf"{_YES}|[a-z_ -]+|0(\.0)?"),
    Alias("causal", _KIND, r".*causal.*|bidirectional"),
    Alias("window", r"(.* )?(window(size)?|sliding\w*|swa)( .*)?|local|win", _SEVERAL),
    Alias(
        "layout",
        r"(.* )?(layouts?|trans(pose[ds]?|position)?[ab]?|major)( .*)?|t[ab]",
        r"(?!(nn?|no|false|none)$)[a-z].*|1(\.0)?",
    ),
    Alias("layout", _KIND, r"nt|tn|tt|col.*"),
    Alias("layout", r"(op)?[ab]", r"(cublas_op_)?t|trans(posed?)?"),
)
STEP_ALIASES = (
    *_SHARED,
    Alias("calls", r"requests|request count", _NOT_ONE),
    Alias("kv_dtype", r"(.* )?(kv\w*|cache)( .*)?", rf"{_NARROW}|{_FLOAT}"),
    Alias("kv_dtype", r"(kv|cache).*(bits?|quant\w*|precision|fp8|int8)|(fp8|int8) kv.*", rf"{_BITS}|{_YES}"),
    Alias("weight_bits", r"(.* )?(w|wt|weights?\w*|params?)( .*)?|w?d?type|precision|format|qtype", _NARROW),
    Alias(
        "weight_bits",
        r"(?!kv|cache|act)((.* )?([nqw]?bits|bit ?width|bpw|quant(i[sz]\w+)?|[48] ?bit|int[48])( .*)?"
        r"|(w|weights?) (bit|precision|d?type))",
        rf"{_BITS}|{_NARROW}|{_YES}|(?!(no|none|null|off|false|n/?a|auto|{_FLOAT})$)[a-z].*",
    ),
)


def aliases_for(heading: str, aliases: Collection[Alias]) -> list[Alias]:
    """Returns the aliases that the heading fits, or else those whose column it misspells."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading[:80]).lower().replace("#", " no ")
    # `calls per step` counts calls, and `ms per call` does not.
    phrase = re.split(r" per | / ", " ".join(re.findall(r"[^\W_]+|/", spaced)))[0]
    if _OTHER_THINGS.search(phrase):
        return []
    words = [word for word in phrase.split() if word not in _FILLERS]
    core = [word for word in words if word not in _COUNTING]
    readings = {" ".join(core), " ".join([*core, "count"])} if core != words else {" ".join(core)}
    fitting = [
        alias for alias in aliases if any(re.fullmatch(alias.heading, reading) for reading in readings)
    ]
    return fitting or [alias for alias in aliases if _misspells("".join(core), alias.column.replace("_", ""))]


def _misspells(letters: str, column: str) -> bool:
    """Tells whether `letters` misspell `column`. The first must match, or `patch` would pass for `batch`."""
    return letters[:1] == column[0] and (
        sorted(letters) == sorted(column) or SequenceMatcher(None, letters, column).ratio() >= 0.8
    )

"""PyTorch's dtypes, by the C++ names that a trace gives them. Those differ from compiler to compiler."""

from memorywall.workloads.aten.recording import ITEM_BYTES

_INTEGERS = {
    "int16": ("short", "short int"),
    "int32": ("int", "c10::qint32"),
    "int64": ("long", "long int", "long long", "long long int", "__int64"),
    "int8": ("signed char", "c10::qint8"),
    "uint8": ("unsigned char", "c10::quint8", "c10::quint4x2", "c10::quint2x4"),
    "uint16": ("unsigned short", "short unsigned int"),
    "uint32": ("unsigned int",),
    "uint64": ("unsigned long", "long unsigned int", "unsigned long long", "unsigned __int64"),
}
_DTYPES = {
    **{f"c10::{dtype}": dtype for dtype in ITEM_BYTES},
    **{name: dtype for dtype, names in _INTEGERS.items() for name in names},
    **{
        f"c10::dummy_{kind}1_7_t<{bits}>": f"{kind}{bits}" for kind in ("int", "uint") for bits in range(1, 8)
    },
    "bool": "bool",
    "float": "float32",
    "double": "float64",
    "c10::half": "float16",
    "c10::complex<c10::half>": "complex32",
    "c10::complex<float>": "complex64",
    "c10::complex<double>": "complex128",
}


def dtype_named(name: str) -> str | None:
    return _DTYPES.get(name.lower().replace("struct ", ""))

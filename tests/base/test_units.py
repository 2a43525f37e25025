from typing import get_args

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from memorywall._base.errors import InputError
from memorywall._base.units import Dimension, format_quantity, parse_quantity


@pytest.mark.parametrize(
    ("text", "dimension", "value"),
    [
        ("50 MiB", "size", 52_428_800),
        ("50 MB", "size", 50_000_000),
        ("8GiB", "size", 8_589_934_592),
        ("256 KB", "size", 256_000),
        ("128 bytes", "size", 128),
        ("3.35 TB/s", "bandwidth", 3_350_000_000_000),
        ("900\N{NO-BREAK SPACE}GB / s", "bandwidth", 900e9),
        ("1.555e12 B/s", "bandwidth", 1555e9),
        ("404 ns", "time", 404e-9),
        ("1.47 us", "time", 1470e-9),
        ("1.47 \N{MICRO SIGN}s", "time", 1470e-9),
        ("1.47 \N{GREEK SMALL LETTER MU}s", "time", 1470e-9),
        (" 1410 MHz ", "frequency", 1.41e9),
        ("19.5 TFLOP/s", "flop rate", 19.5e12),
        ("19.5 TFLOPS", "flop rate", 19.5e12),
        (".5 kW", "power", 500),
    ],
)
def test_parses_exactly(text, dimension, value):
    assert parse_quantity(text, dimension) == value


@pytest.mark.parametrize(
    ("text", "dimension", "message"),
    [
        ("900", "bandwidth", "has no unit.*900 GB/s"),
        ("900 GB", "bandwidth", "unit of size, not of bandwidth"),
        ("400 MHz", "time", "unit of frequency, not of time"),
        ("-4 MiB", "size", "negative"),
        ("\N{MINUS SIGN}4 MiB", "size", "negative"),
        ("nan GB", "size", "not a number"),
        ("inf GB", "size", "not a number"),
        ("1e999 GB", "size", "too large"),
        ("", "size", "not a number"),
        ("1,555 GB/s", "bandwidth", "thousands or decimals"),
        ("1 555 GB/s", "bandwidth", "not a number"),
        ("900 Gb/s", "bandwidth", r"b is bits.*GB/s\?"),
        ("1410 mhz", "frequency", r"case matters.*MHz\?"),
        ("400 cycles", "time", "Choose from ns, µs, ms, s"),
    ],
)
def test_refuses_with_the_mend(text, dimension, message):
    with pytest.raises(InputError, match=message):
        parse_quantity(text, dimension)


def test_formats_in_the_natural_unit():
    assert format_quantity(1555e9, "bandwidth") == "1.555 TB/s"
    assert format_quantity(50 * 2**20, "size", binary=True) == "50 MiB"
    assert format_quantity(50 * 2**20, "size") == "52.43 MB"
    assert format_quantity(1010 * 2**20, "size", digits=3, binary=True) == "1010 MiB"
    assert format_quantity(999.99e-9, "time") == "1 µs"
    assert format_quantity(2e-10, "time") == "0.2 ns"
    assert format_quantity(0, "size") == "0 B"


@settings(derandomize=True, deadline=None)
@given(st.floats(1e-10, 1e18), st.sampled_from(get_args(Dimension)), st.booleans())
def test_what_is_printed_reads_back(value, dimension, binary):
    text = format_quantity(value, dimension, binary=binary)
    assert parse_quantity(text, dimension) == pytest.approx(value, rel=5.1e-4, abs=0)

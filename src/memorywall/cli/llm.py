"""`memorywall llm`: whether a language model fits a device, and how fast it runs there."""

import math
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from memorywall._base.errors import InputError
from memorywall.answers import text
from memorywall.cli.options import (
    BatchOption,
    ContextOption,
    DeviceOption,
    GpusOption,
    JsonOption,
    KvDtypeOption,
    LoadOption,
    ModelDtypeOption,
    PricesOption,
    WeightBitsOption,
    prefill_step,
    print_answer,
)


class Grouping(StrEnum):
    kernel = "kernel"
    layer = "layer"
    tensor = "tensor"


def llm(
    model: Annotated[
        str,
        typer.Argument(
            help="A built-in model, such as qwen3-8b, or a config.json or its folder.", show_default=False
        ),
    ],
    device: DeviceOption,
    dtype: ModelDtypeOption = None,
    batch: BatchOption = None,
    context: ContextOption = None,
    weight_bits: WeightBitsOption = None,
    by: Annotated[
        list[Grouping] | None,
        typer.Option(
            case_sensitive=False, help="Add a table of traffic. May be repeated.", show_default=False
        ),
    ] = None,
    as_json: JsonOption = False,
    kv_dtype: KvDtypeOption = None,
    gpus: GpusOption = None,
    batches: Annotated[
        bool,
        typer.Option("--batches", help="Add the speed of each user and of all, up to the largest batch."),
    ] = False,
    price: Annotated[float | None, typer.Option(help="Of an hour of one GPU.", show_default=False)] = None,
    prices: PricesOption = None,
    load: LoadOption = None,
) -> None:
    """Say whether a model fits, its time to the first token, its tokens per second, and what bounds each."""
    from memorywall.answers.llm import answer_llm
    from memorywall.hardware.catalogue import load_device
    from memorywall.simulate.machines.borrowing import machine_for

    prompt = prefill_step(
        model,
        dtype=dtype,
        batch=batch,
        context=context,
        weight_bits=weight_bits,
        kv_dtype=kv_dtype,
        gpus=gpus,
    )
    machine = machine_for(card := load_device(device))
    answer = answer_llm(
        prompt,
        machine,
        load=load and load.value,
        price_per_hour=_price_per_hour(card.name, price, prices),
        groupings=[grouping.value for grouping in by or ()],
        shows_batches=batches,
    )
    print_answer(answer, as_json)
    if answer.fits is False:
        text.tell(
            f"Warning: the model does not fit in the memory of {card.name}. The times assume that it does."
        )


def _price_per_hour(device: str, price: float | None, prices: Path | None) -> float | None:
    from memorywall.records.tables.prices import read_prices

    if price is not None and (prices or not 0 <= price < math.inf):
        raise InputError("--price: give one number of at least 0, and no --prices beside it.")
    if prices and (price := read_prices(prices, [device]).get(device.lower())) is None:
        text.tell(f"Note: {prices} has no price for {device}. Add a row under that exact name.")
    return price

"""A real link, whose two directions slow each other."""

from typing import NamedTuple

from memorywall.records.graph_file import Link


class LinkRates(NamedTuple):
    alone: Link
    shared: Link  # while the other direction is busy


def scaled(link: Link, share: float) -> Link:
    return Link(share * link.to_device_bytes_per_s, share * link.to_host_bytes_per_s, link.latency_s)

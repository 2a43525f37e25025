"""What each value of a prediction's `bound_by` means."""

BOUNDS = {
    "compute": "the SMs' arithmetic pipes are the limit",
    "l1": "the SMs are busy moving operands through L1 and shared memory",
    "l2": "the bandwidth between L2 and the SMs is the limit",
    "dram": "the bandwidth of DRAM is the limit",
    "latency": "the SMs mostly wait, with too few loads in flight to hide the memory's latency",
    "launch": "starting and draining a kernel takes longer than its work",
    "power": "the power limit holds the clock down",
    "link": "the GPUs wait for each other's part of a sum",
    "host_link": "a transfer between the host and the GPU waits for the host link",
}

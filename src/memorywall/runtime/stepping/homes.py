"""Where weights and optimiser state rest between steps.

One that rests on the host stays a CUDA tensor: its pinned memory is mapped into the GPU's addresses. So any
other code can still read, change or save it, at the link's speed.
"""

import gc
from collections.abc import Mapping

import torch
from torch import Tensor, UntypedStorage

from memorywall.runtime.stepping.hollow import bytes_in, is_plain, laid_over, layout_of

_HOST = "pinned_bytes"  # an attribute of the mapped storage, which keeps the memory alive


def on_host(size: int, device: torch.device) -> Tensor:
    return torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=device.type == "cuda")


def mapped(host: Tensor, device: torch.device) -> UntypedStorage:
    if device.type == "cpu":
        return host.untyped_storage()
    storage = torch._C._construct_storage_from_data_pointer(host.data_ptr(), device, len(host))
    setattr(storage, _HOST, host)
    return storage


def host_copy(storage: UntypedStorage) -> Tensor | None:
    """Of a storage that rests on the host."""
    return getattr(storage, _HOST, None)


def settle(resting: list[Tensor], resident: list[Tensor]) -> bool:
    """Moves the storages of those that are on the wrong side, and says whether there were any."""
    leaving = [
        it.untyped_storage() for it in resting if it.is_cuda and host_copy(it.untyped_storage()) is None
    ]
    new = {
        it._cdata: mapped(on_host(it.nbytes(), it.device).copy_(bytes_in(it)), it.device) for it in leaving
    }
    del leaving
    replace_storages(new)
    coming = [it.untyped_storage() for it in resident if host_copy(it.untyped_storage()) is not None]
    replace_storages({it._cdata: bytes_in(it).clone().untyped_storage() for it in coming})
    if coming:
        torch.cuda.synchronize(coming[0].device)  # before their pinned memory can be given to another thread
    return bool(new or coming)


def replace_storages(new: Mapping[int, UntypedStorage]) -> None:
    """In every tensor that lies in one of them, so that aliases stay aliases."""
    if not new:
        return
    gc.unfreeze()  # frozen objects are not listed
    for thing in gc.get_objects():
        if is_plain(thing) and (storage := new.get(thing.untyped_storage()._cdata)) is not None:
            thing.data = laid_over(storage, layout_of(thing, 0))

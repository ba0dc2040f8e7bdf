"""A torch device for tests, which computes on the CPU and is as strict as an accelerator.

Its tensors do not mix with the CPU's, and have no `numpy()`. `Standin.has_float64 = False` makes it
refuse that type, as Apple's MPS does. It counts the host's waits, and the values that cross in each
direction. It shows nothing about speed, CUDA graphs, or the operators that real hardware has.

It is a tensor subclass on torch's spare backend, and so rests on experimental APIs.
"""

from collections import Counter
from typing import ClassVar

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend("testdevice")
DEVICE = torch.device("testdevice:0")
aten = torch.ops.aten
# These accept tensors of the host, as CUDA's do.
ACCEPTS_HOST = (aten.copy_, aten.index, aten.index_put_, aten._index_put_impl_)
# The host must wait for these, for a value or for the size of their result.
WAITS = (aten._local_scalar_dense, aten.nonzero, aten._unique2, aten.bincount, aten.equal)


class Standin(torch.Tensor):
    has_float64 = True
    counts: ClassVar = Counter()  # of "waits", "fetched", "sent", and each operator's name
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, values):
        if values.dtype == torch.float64 and not cls.has_float64:
            raise TypeError("This device has no float64.")
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset()}
        with torch.inference_mode(False):
            tensor = cls._make_wrapper_subclass(
                cls, values.shape, **layout, dtype=values.dtype, device=DEVICE
            )
        tensor.on_host = values
        return tensor

    def __repr__(self):
        return f"Standin({self.on_host})"

    def __deepcopy__(self, memo):
        return self.detach().clone()

    def tolist(self):
        return self.cpu().tolist()

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        kwargs, family = kwargs or {}, operator.overloadpacket
        tensors = [each for each in pytree.tree_leaves((args, kwargs)) if torch.is_tensor(each)]
        of_host = sum(each.numel() for each in tensors if each.is_cpu and each.ndim)
        if of_host and family not in ACCEPTS_HOST:
            raise RuntimeError(f"{operator} was given tensors of two devices.")
        if family is aten.take and not cls.has_float64:
            raise NotImplementedError("MPS has no take.")
        is_fetch = str(kwargs.get("device")) == "cpu" or (family is aten.copy_ and args[0].is_cpu)
        plain_args, plain_kwargs = pytree.tree_map_only(cls, lambda x: x.on_host, (args, kwargs))
        if "device" in kwargs:
            plain_kwargs["device"] = "cpu"
        with torch.inference_mode(False), torch.no_grad():
            result = operator(*plain_args, **plain_kwargs)
        cls.counts.update({family.__name__: 1, "waits": is_fetch or family in WAITS})
        if is_fetch:
            cls.counts["fetched"] += result.numel()
            return result
        cls.counts["sent"] += of_host
        wrapped = pytree.tree_map_only(torch.Tensor, cls, result)
        return return_and_correct_aliasing(operator, args, kwargs, wrapped)


def _make_on_device(operator):
    def make(*args, **kwargs):
        return Standin(operator(*args, **kwargs | {"device": "cpu", "pin_memory": None}))

    return make


def _copy_from(source, target, non_blocking=False):
    return target.copy_(source)


_kernels = torch.library.Library("aten", "IMPL")
_kernels.impl(aten._copy_from.default, _copy_from, "PrivateUse1")
_arange = aten.arange
for _operator in (
    aten.empty.memory_format,
    aten.empty_strided.default,
    _arange.default,
    _arange.start,
    _arange.start_step,
):
    _kernels.impl(_operator, _make_on_device(_operator), "PrivateUse1")

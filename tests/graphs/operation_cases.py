"""Calls of every operation that the capture translates, by the name under which it does.

A case takes two tensors [1,4,n]. In `WHOLE` they hold whole numbers.
"""

from math import inf, nan

import torch
from torch.nn import functional as F

aten = torch.ops.aten
_random = torch.Generator().manual_seed(0)
MATRIX, KERNEL = (torch.randn(shape, generator=_random) for shape in ((24, 24), (4, 1, 2, 2)))
VECTOR, POOLS = MATRIX[0], torch.randint(8, (24,), generator=_random)
INTEGERS = (MATRIX * 9).long()


def frames(x):
    return x.reshape(4, 2, 3, 4)


def volumes(x):
    return x.reshape(4, 1, 2, 3, 4)


def into(x, dtype=torch.float32):
    return torch.empty(0, dtype=dtype)


def assigned(x, where, value):
    x = x.clone()
    x[where] = value
    return x


def unary(*names):
    return {name: [lambda a, b, name=name: getattr(aten, name)(a)] for name in names}


def binary(name, *numbers):
    """With a tensor, with each number, in place, and into `out`."""
    function, in_place = getattr(torch, name), getattr(torch.Tensor, f"{name}_")
    return [
        function,
        lambda a, b: torch.stack([function(a, number) for number in numbers]),
        lambda a, b: in_place(a.clone(), b),
        lambda a, b: function(a, b, out=into(a, function(a[:0], b[:0]).dtype)),
    ]


COMPARISONS = {
    name: [*binary(name, 0, 0.1, nan, inf, 2**24 + 1), lambda a, b, n=name: getattr(a > 0, n)(b)]
    for name in ("gt", "ge", "lt", "le", "eq", "ne")
}

# These must give torch's very bits.
EXACT = {
    **unary("abs", "floor", "ceil", "trunc", "frac", "neg", "sign", "sgn", "relu", "isnan"),
    **unary("reciprocal", "logical_not", "clone"),
    **COMPARISONS,
    "add": [
        *binary("add", 0, 0.1, inf, True, 2**24 + 1),
        lambda a, b: (a > 0) + (b > 0),
        lambda a, b: torch.add(a > 0, b > 0, alpha=False),
        lambda a, b: (a > 0) + 2,
        lambda a, b: a[0, 1, 2] + b,
        lambda a, b: torch.cat([a[..., :0] + b[..., :0], a + b], -1),
    ],
    "sub": binary("sub", 0, 0.1, -inf),
    "rsub": [lambda a, b: 0.3 - a, torch.rsub],
    "mul": [
        *binary("mul", 0, 1, -0.1, inf),
        lambda a, b: (a > 0) * (b > 0),
        lambda a, b: a * False,
    ],
    "div": [
        *binary("div", 0, 3, 0.1, inf),
        lambda a, b: a.div(b, rounding_mode="trunc"),
        lambda a, b: (a > 0) / (b > 0),
        lambda a, b: b / -a,
    ],
    "round": [lambda a, b, n=n: a.round(decimals=n) for n in (0, 1, 3, -1, -2)],
    "heaviside": [torch.heaviside],
    **{
        f"logical_{name}": [
            getattr(torch, f"logical_{name}"),
            lambda a, b, name=name: getattr(a.clone(), f"logical_{name}_")(b),
            lambda a, b, name=name: getattr(torch, f"bitwise_{name}")(a > 0, ~(b > 0)),
        ]
        for name in ("and", "or", "xor")
    },
    "where": [lambda a, b: torch.where(a > b, a, b), lambda a, b: torch.where(a > b, 2, nan)],
    "masked_fill": [
        lambda a, b: a.masked_fill(b > 0, -inf),
        lambda a, b: a.masked_fill(b > 0, b[0, 0, 7]),
        lambda a, b: (a > 0).masked_fill(b > 0, 2),
    ],
    "maximum": [torch.maximum, lambda a, b: torch.maximum(a > 0, b > 0)],
    "minimum": [torch.minimum, lambda a, b: torch.minimum(torch.tensor(0.5), b)],
    "clamp": [
        *(lambda a, b, r=r: a.clamp(*r) for r in ((-1, 1), (1, -1), (None, 0), (nan, 1), (0, nan))),
        lambda a, b: a.clamp(b, b + 1),
        lambda a, b: a.clamp(max=b),
    ],
    "clamp_min": binary("clamp_min", 0, -inf, nan),
    "clamp_max": binary("clamp_max", 0, inf, nan),
    "hardtanh": [lambda a, b: F.hardtanh(a), lambda a, b: F.relu6(a.clone(), inplace=True)],
    "nan_to_num": [lambda a, b: a.nan_to_num(), lambda a, b: a.nan_to_num(2, 3, -4)],
    "threshold": [lambda a, b: F.threshold(a, 0.1, -3)],
    "leaky_relu": [lambda a, b: F.leaky_relu(a), lambda a, b: F.leaky_relu(a, 0)],
    "_prelu_kernel": [lambda a, b: F.prelu(a, VECTOR[:4])],
    "_to_copy": [lambda a, b: a.bool(), lambda a, b: (a > 0).to(torch.uint8)],
    "copy": [lambda a, b: b.clone().copy_(a[:, :1]), lambda a, b: (b > 0).copy_(a)],
}

# Likewise, but they may stop the run at a quotient or a whole number that float32 cannot hold.
EXACT_OR_STOPPING = {
    "floor_divide": [
        torch.floor_divide,
        *(lambda a, b, n=n: a // n for n in (1, 0.1, -0.7, 3, 0.25)),
    ],
    "div": [lambda a, b: a.div(b, rounding_mode="floor")],
    "remainder": [
        torch.remainder,
        lambda a, b: torch.remainder(2.5, b),
        *(lambda a, b, n=n: a % n for n in (1, 0.1, -0.7, 3)),
    ],
    "fmod": [torch.fmod, *(lambda a, b, n=n: a.fmod(n) for n in (1, 0.1, -0.7))],
    "sub": [lambda a, b: a - a, lambda a, b: (b > 0) + (a - a.detach())],
    "_to_copy": [lambda a, b: a.long(), lambda a, b: 1 / a.int()],
    "copy": [lambda a, b: torch.zeros_like(b, dtype=torch.int64).copy_(a)],
}

# Within a few units of the last place.
CLOSE = {
    **unary("sqrt", "rsqrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "tanh"),
    **unary("sigmoid", "silu", "erf", "atan", "hardsigmoid", "hardswish"),
    "pow": [
        *(lambda a, b, n=n: a**n for n in (1, 2, 3, 7, -1, -2, 0.5, -0.5, 1.5, -0.3)),
        *(lambda a, b, n=n: n**a for n in (2, 0.9, 10)),
        lambda a, b: a ** torch.tensor(2.0),
    ],
    "log_sigmoid_forward": [lambda a, b: F.logsigmoid(a)],
    "logaddexp": [torch.logaddexp, lambda a, b: a.logaddexp(a.flip(-1).abs() + 1)],
    "softplus": [lambda a, b: F.softplus(a), lambda a, b: F.softplus(a, -2, inf)],
    "elu": [lambda a, b: F.elu(a, 0.3), lambda a, b: F.selu(a), lambda a, b: aten.elu(a, 2, 3, 4)],
}

WHOLE = {
    **unary("abs", "neg", "sign", "floor", "ceil", "round", "relu", "logical_not", "reciprocal"),
    **{name: binary(name, 3, 0.5, 2**24 + 1)[:3] for name in COMPARISONS},
    "add": [*binary("add", 7, -(2**20)), lambda a, b: a.add(b, alpha=-3)],
    "sub": [*binary("sub", 7), lambda a, b: a.sub(b, alpha=5)],
    "rsub": [lambda a, b: torch.rsub(a, 3, alpha=2)],
    "mul": [
        *binary("mul", 1001),
        lambda a, b: a * 0.1,
        lambda a, b: 1 / (a * b),
        lambda a, b: a.int() * b.int() * 4,
    ],
    "div": [
        lambda a, b: a / b,
        *(lambda a, b, m=m: a.div(2 * b + 1, rounding_mode=m) for m in ("floor", "trunc")),
    ],
    **{
        name: [
            lambda a, b, name=name: getattr(torch, name)(a, 2 * b + 1),
            *(lambda a, b, name=name, n=n: getattr(torch, name)(a, n) for n in (3, -7)),
        ]
        for name in ("floor_divide", "remainder", "fmod")
    },
    "pow": [lambda a, b: a**2, lambda a, b: 2 ** a.clamp(-3, 30).where(b > 4000, 5)],
    "addcmul": [lambda a, b: a.addcmul(a, b, value=-2)],
    "clamp": [lambda a, b: a.clamp(-(2**31), 2**31 - 1), lambda a, b: a.clamp(0.5, 2.5)],
    "sum": [lambda a, b: a.sum(-1), lambda a, b: a.sum(1), lambda a, b: a.int().sum()],
    "cumsum": [lambda a, b: a.cumsum(1), lambda a, b: a.cumsum(-1)],
    "cumprod": [lambda a, b: a[..., :2].cumprod(-1)],
    "mm": [lambda a, b: a @ INTEGERS, lambda a, b: (a @ INTEGERS) @ INTEGERS.sign()],
    "dot": [lambda a, b: a[0, 0] @ b[0, 1]],
    "index_add": [lambda a, b: a.index_add(2, POOLS, b, alpha=3)],
    "amax": [lambda a, b: a.amax(1)],
    "argmin": [lambda a, b: a.argmin(1)],
    "constant_pad_nd": [lambda a, b: F.pad(a, (1, 1), value=2.7)],
    "index_fill": [lambda a, b: a.index_fill(2, POOLS, -1.5)],
    "slice_scatter": [lambda a, b: a.slice_scatter(b[..., :3] / 2, 2, 0, 3)],
    "_to_copy": [lambda a, b: a.int(), lambda a, b: a.bool()],
}


def reductions(function):
    """Over time and over features, from either end, over all, and of a single number."""
    return [
        lambda a, b: function(a, 1),
        lambda a, b: function(a, -1),
        lambda a, b: function(a[0, 1, 2], 0),
    ]


def over_axes(function):
    return [
        *reductions(function),
        lambda a, b: function(a, (0, -2), keepdim=True),
        lambda a, b: function(frames(a), (-1, 1)),
    ]


def pools(function, shaped, *options):
    return [lambda a, b, given=given: function(shaped(a), **given) for given in options]


_WINDOWS = (
    {"kernel_size": 2},
    {"kernel_size": 2, "ceil_mode": True},
    {"kernel_size": 2, "stride": 3, "padding": 1, "ceil_mode": True},
    {"kernel_size": 2, "stride": 1, "padding": 1},
)
_DILATED = {"kernel_size": 2, "stride": 2, "padding": 1, "dilation": 2, "ceil_mode": True}
_AVERAGES = (
    *_WINDOWS,
    {"kernel_size": 2, "padding": 1, "ceil_mode": True, "count_include_pad": False},
    {"kernel_size": 2, "ceil_mode": True, "divisor_override": 3},
)
_NORM = (VECTOR[:2], VECTOR[2:4], VECTOR[4:6], VECTOR[6:8].abs())

# They add terms, in an order or with a fused product of torch's own.
SUMMING = {
    "add": [lambda a, b: a.add(b, alpha=-0.3), lambda a, b: a.add(b, alpha=0)],
    "sub": [lambda a, b: a.sub(b, alpha=3)],
    "rsub": [lambda a, b: torch.rsub(a, b, alpha=3)],
    "addcmul": [lambda a, b: a.addcmul(a, b), lambda a, b: a.addcmul(b, b, value=-0.3)],
    "addcdiv": [lambda a, b: a.addcdiv(a, b), lambda a, b: a.addcdiv(VECTOR, b, value=2)],
    "lerp": [
        *(lambda a, b, w=w: a.lerp(b, w) for w in (0, 0.3, 0.5, 1, -2)),
        lambda a, b: a.lerp(VECTOR, b),
        lambda a, b: (a * 1e9).lerp(b, 1),
    ],
    "gelu": [lambda a, b: F.gelu(a.clamp(max=9)), lambda a, b: F.gelu(a, approximate="tanh")],
    "mm": [lambda a, b: a @ MATRIX, lambda a, b: MATRIX @ a[0].T, lambda a, b: a[0] @ b[0].T],
    "bmm": [lambda a, b: a.bmm(b.mT), lambda a, b: a.view(4, 2, 12).bmm(MATRIX.view(4, 12, 12))],
    "addmm": [
        lambda a, b: F.linear(a, MATRIX, VECTOR),
        lambda a, b: b[0].addmm(a[0], MATRIX, beta=0.5, alpha=-2),
        lambda a, b: b[0].addmm(a[0], MATRIX, beta=0),
        lambda a, b: b[0, 0, 0].addmm(MATRIX[:2], MATRIX),
    ],
    "_sparse_addmm": [lambda a, b: torch.sparse.mm(MATRIX.to_sparse(), a[0].T)],
    "baddbmm": [
        lambda a, b: b.baddbmm(a, MATRIX[None], beta=2, alpha=3),
        lambda a, b: VECTOR.baddbmm(a, MATRIX[None]),
    ],
    "mv": [lambda a, b: a[0] @ VECTOR, lambda a, b: MATRIX @ a[0, 1], lambda a, b: a[0] @ b[0, 0]],
    "dot": [lambda a, b: a[0, 0] @ b[0, 1]],
    "convolution": [
        lambda a, b: F.conv2d(frames(a), KERNEL, VECTOR[:4], (1, 2), (1, 0), (2, 1), 2),
        lambda a, b: F.conv1d(a.mT, MATRIX[:, None, :3], padding="same", groups=24),
        lambda a, b: F.conv3d(volumes(a), KERNEL[..., None]),
    ],
    "_convolution": [
        lambda a, b: torch._convolution(
            frames(a), KERNEL, None, [1], [1], [1], False, [0], 2, False, False, True, True
        )
    ],
    "avg_pool2d": pools(F.avg_pool2d, frames, *_AVERAGES),
    "avg_pool3d": pools(F.avg_pool3d, volumes, *_AVERAGES),
    "_adaptive_avg_pool2d": pools(F.adaptive_avg_pool2d, frames, {"output_size": (3, 2)}),
    "_adaptive_avg_pool3d": pools(F.adaptive_avg_pool3d, volumes, {"output_size": (1, 3, 2)}),
    "native_batch_norm": [
        lambda a, b: F.batch_norm(frames(a), *_NORM[2:], *_NORM[:2], eps=0.1),
        lambda a, b: F.batch_norm(frames(a), *_NORM[2:]),
        lambda a, b: F.batch_norm(frames(a), None, None, *_NORM[:2], training=True),
    ],
    "native_layer_norm": [
        lambda a, b: F.layer_norm(a, [24], VECTOR, MATRIX[1], 0.1),
        lambda a, b: F.layer_norm(frames(a), [3, 4]),
    ],
    "native_group_norm": [
        lambda a, b: F.group_norm(frames(a), 2, *_NORM[:2], 0.1),
        lambda a, b: F.group_norm(frames(a), 1),
    ],
    "_softmax": [*reductions(torch.softmax), lambda a, b: (a > 0).softmax(1, torch.float32)],
    "_safe_softmax": [lambda a, b: aten._safe_softmax(a, 1)],
    "logcumsumexp": reductions(torch.logcumsumexp),
    "_log_softmax": reductions(torch.log_softmax),
    "logsumexp": over_axes(torch.logsumexp),
    "sum": [
        *over_axes(torch.sum),
        lambda a, b: a.sum(),
        lambda a, b: a.sum(()),
        lambda a, b: (a > 0).sum(1),
        lambda a, b: a.sum(-1, dtype=torch.bool),
        lambda a, b: a.nan_to_num(0, 0, 0).sum(1, dtype=torch.int64),
        lambda a, b: torch.sum(a.nan_to_num(0, 0, 0), 1, out=into(a, torch.int64)),
    ],
    "mean": [*over_axes(torch.mean), lambda a, b: (a > 0).mean(dtype=torch.float32)],
    "var": [
        *over_axes(torch.var),
        *(lambda a, b, n=n: a.var(1, correction=n) for n in (0, 0.5, 9)),
    ],
    "std": [lambda a, b: a.std(), lambda a, b: a.std(-1, unbiased=False, keepdim=True)],
    "linalg_vector_norm": [
        *over_axes(lambda x, *axes, **more: torch.linalg.vector_norm(x, 2, *axes, **more)),
        lambda a, b: torch.linalg.vector_norm(a, 1, dtype=torch.float32),
    ],
    "cumsum": [
        *reductions(torch.cumsum),
        lambda a, b: a.nan_to_num(0, 0, 0).cumsum(1, dtype=torch.int32),
    ],
    "cumprod": [*reductions(torch.cumprod), lambda a, b: (a > 0).cumprod(1)],
    "glu": [lambda a, b: F.glu(a), lambda a, b: F.glu(a, 1)],
    "index_add": [
        lambda a, b: a.index_add(-1, POOLS, b, alpha=0.5),
        lambda a, b: a.clone().index_add_(1, POOLS[:4] % 3, b),
    ],
    "scatter_add": [lambda a, b: a.scatter_add(-1, POOLS[:20].expand(1, 3, 20), b)],
}


def resized(shaped, mode, **options):
    return [
        lambda a, b: F.interpolate(shaped(a), scale_factor=1.7, mode=mode, **options),
        lambda a, b: F.interpolate(shaped(a), 2, mode=mode, **options),
    ]


_SHAPED = {1: torch.clone, 2: frames, 3: volumes}
_STEP, _ZERO = torch.tensor([0.3]), torch.tensor([2]).int()

# They follow torch on finite numbers. On others they may stop the run.
FINITE = {
    **{f"upsample_nearest{n}d": resized(shaped, "nearest") for n, shaped in _SHAPED.items()},
    **{f"_upsample_nearest_exact{n}d": resized(x, "nearest-exact") for n, x in _SHAPED.items()},
    **{
        f"upsample_{mode}{n}d": resized(_SHAPED[n], mode)
        + resized(_SHAPED[n], mode, align_corners=True)
        for mode, n in (("linear", 1), ("bilinear", 2), ("bicubic", 2), ("trilinear", 3))
    },
    **{f"_upsample_{x}2d_aa": resized(frames, x, antialias=True) for x in ("bilinear", "bicubic")},
    "_adaptive_avg_pool2d": pools(F.adaptive_avg_pool2d, frames, {"output_size": (2, 3)}),
    "_adaptive_avg_pool3d": pools(F.adaptive_avg_pool3d, volumes, {"output_size": (3, 2, 3)}),
    "fake_quantize_per_tensor_affine_cachemask": [
        lambda a, b: torch.fake_quantize_per_tensor_affine(a, 0.3, 2, -4, 7)
    ],
    "_fake_quantize_per_tensor_affine_cachemask_tensor_qparams": [
        lambda a, b: torch.fake_quantize_per_tensor_affine(a, _STEP, _ZERO, -4, 7)
    ],
    "fake_quantize_per_channel_affine_cachemask": [
        lambda a, b: torch.fake_quantize_per_channel_affine(a, VECTOR.abs(), POOLS.int(), 2, 0, 40)
    ],
}

# They choose among elements, or move them, so they too must give torch's very bits.
CHOOSING = {
    **{name: over_axes(getattr(torch, name)) for name in ("amax", "amin")},
    **{
        name: [
            *reductions(lambda x, axis, name=name: getattr(x, name)(axis).values),
            lambda a, b, name=name: getattr(a, name)(),
        ]
        for name in ("max", "min")
    },
    **{
        name: [
            *reductions(getattr(torch, name)),
            lambda a, b, name=name: getattr(a, name)(keepdim=True),
            lambda a, b, name=name: getattr((a > 0).int(), name)(1),
        ]
        for name in ("argmax", "argmin")
    },
    **{
        name: [*over_axes(getattr(torch, name)), lambda a, b, name=name: getattr(a, name)(())]
        for name in ("any", "all")
    },
    "cummax": reductions(lambda x, axis: x.cummax(axis).values),
    "max_pool2d_with_indices": pools(F.max_pool2d, frames, *_WINDOWS, _DILATED),
    "max_pool3d_with_indices": pools(F.max_pool3d, volumes, *_WINDOWS),
    "adaptive_max_pool2d": pools(F.adaptive_max_pool2d, frames, {"output_size": (1, 2)}),
    "adaptive_max_pool3d": pools(F.adaptive_max_pool3d, volumes, {"output_size": (2, 1, 2)}),
    "tril": [lambda a, b: a.tril(), lambda a, b: a.tril(-2)],
    "triu": [lambda a, b: a.triu(3), lambda a, b: a.clone().triu_(-1)],
    "cat": [lambda a, b: torch.cat([a, b > 0, a[:, :0], MATRIX[None]], -2)],
    "stack": [lambda a, b: torch.stack([a[0, 0, 0], b[0, 3, 1]], -1)],
    "repeat": [lambda a, b: a.repeat(2, 1, 2, 1)],
    "roll": [lambda a, b: a.roll((1, -30), (1, -1)), lambda a, b: a.roll(5)],
    "flip": [lambda a, b: a.flip(-1, 1)],
    "pixel_shuffle": [lambda a, b: F.pixel_shuffle(a.view(4, 4, 2, 3), 2)],
    "pixel_unshuffle": [lambda a, b: F.pixel_unshuffle(a.view(4, 1, 4, 6), 2)],
    "channel_shuffle": [lambda a, b: F.channel_shuffle(a.view(4, 6, 2, 2), 3)],
    "index": [lambda a, b: a[..., -POOLS], lambda a, b: a[..., VECTOR > 0]],
    "index_select": [lambda a, b: a.index_select(-1, POOLS)],
    "gather": [
        lambda a, b: a.gather(-1, POOLS.view(1, 3, 8)),
        lambda a, b: a.gather(1, b.min(1, keepdim=True).indices),
    ],
    "embedding": [lambda a, b: F.embedding(b.argmax(1), a[0])],
    "scatter": [
        lambda a, b: a.scatter(-1, torch.tensor([[[5, 2]]]), b),
        lambda a, b: a.scatter(-1, b.argmax(-1, True), nan),
    ],
    "index_put": [
        lambda a, b: assigned(a, (0, slice(None), torch.tensor([3, -1])), b[0, :, :2]),
        lambda a, b: assigned(a, b > 0, nan),
        lambda a, b: assigned(a, b[..., 0] > 0, b[0, 0, 1]),
    ],
    "index_copy": [lambda a, b: a.index_copy(-1, torch.tensor([5, 2]), b[..., :2])],
    "index_fill": [
        lambda a, b: a.index_fill(-1, POOLS, inf),
        lambda a, b: (a > 0).index_fill(-1, POOLS, 2),
    ],
    "fill": [lambda a, b: a.clone().fill_(b[0, 1, 1]), lambda a, b: (a > 0).fill_(b[0, 1, 1])],
    "slice_scatter": [lambda a, b: a.slice_scatter(b[..., :4], -1, 2, 10, 2)],
    "select_scatter": [lambda a, b: a.select_scatter(b[:, 0], 1, -1)],
    "constant_pad_nd": [lambda a, b: F.pad(a, (2, -1, 1, 0), value=nan)],
    **{
        f"{kind}_pad{n}d": [
            lambda a, b, n=n, mode=mode, shaped=shaped: F.pad(shaped(a), (1, 0) * n, mode)
        ]
        for kind, mode in (("reflection", "reflect"), ("replication", "replicate"))
        for n, shaped in ((1, torch.clone), (2, frames), (3, volumes))
    },
}

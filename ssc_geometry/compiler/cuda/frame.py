"""The function around the kernels: each warp takes neighbors from a queue until none is left.

A launch serves several calls, each with arguments of its own. A block is one warp.
"""

from ssc_geometry.compiler.backend import ARGUMENTS
from ssc_geometry.compiler.cuda.code import c_type

FUNCTION = "evaluate"
# What a call's row holds. One more word follows, which is set if a result is other than 0.
CALL_FIELDS = [name for name in ARGUMENTS if name not in ("work", "masks", "mask_bytes")]

_WARPS_A_PROCESSOR = 24  # The compiler then keeps to 80 registers.
_SHARED_BYTES = 8192  # So many warps' masks still fit a processor's shared memory.

_SOURCE = """\
#define ALL 0xffffffffu
typedef unsigned long long Word;

__device__ inline void merge_add(int* p, int x) {{ atomicAdd(p, x); }}
__device__ inline void merge_add(double* p, double x) {{ atomicAdd(p, x); }}
__device__ inline void merge_add(long long* p, long long x) {{ atomicAdd((Word*)p, (Word)x); }}
__device__ inline void merge_or(int* p, int x) {{ if (x) atomicOr(p, x); }}
// Shared memory has atomics of 32 bits only, and would make a loop of a wider one.
__device__ inline void merge_or(long long* p, long long x) {{
  merge_or((int*)p, (int)x);
  merge_or((int*)p + 1, (int)(x >> 32));
}}

// queue: how many neighbors are taken, how many there are, and each one's call and number in it.
extern "C" __global__ void __launch_bounds__(32, {warps}) {function}(
    long long* calls, int* queue, char* memory, long long own_bytes) {{
  const int lane = threadIdx.x % 32;
  const long long mask_bytes = {mask_bytes};
  char* const work = memory + blockIdx.x * own_bytes;
  {masks}
  for (long long i = lane; i < own_bytes / 8; i += 32) ((long long*)work)[i] = 0;
  __syncwarp();
  while (true) {{
    int place = 0;
    if (lane == 0) place = atomicAdd(queue, 1);
    place = __shfl_sync(ALL, place, 0);
    if (place >= queue[1]) return;
    long long* const call = calls + queue[2 + 2 * place] * {row};
    const long long neighbor = queue[3 + 2 * place];
    {arguments}
    long long result;
{body}
    if (result) call[{row} - 1] = 1;
  }}
}}
"""


def source(body: str, mask_bytes: int) -> str:
    """A warp's own memory ends with its masks, if they are too large for shared memory."""
    masks = "char* const masks = work + own_bytes - mask_bytes;"
    if mask_bytes <= _SHARED_BYTES:
        masks = "__shared__ long long words[mask_bytes / 8]; char* const masks = (char*)words;"
    types = [c_type(ARGUMENTS[name]) for name in CALL_FIELDS]
    arguments = [
        f"{kind} const {name} = ({kind})__ldg(call + {position});"
        for position, (kind, name) in enumerate(zip(types, CALL_FIELDS, strict=True))
    ]
    return _SOURCE.format(
        function=FUNCTION,
        warps=_WARPS_A_PROCESSOR,
        mask_bytes=mask_bytes,
        masks=masks,
        row=len(CALL_FIELDS) + 1,
        arguments="\n    ".join(arguments),
        body=body,
    )

// What CUDA gives a kernel, so that the very source compiles for a CPU. See driver.cpp.
#define __global__
#define __device__
#define __launch_bounds__(...)
#define __shared__ static __thread  // A warp has a thread to itself.
#define INLINE static inline __attribute__((always_inline))

struct Index { unsigned x; };
extern "C" Index thread_index(), block_index();
#define threadIdx thread_index()
#define blockIdx block_index()

// Wait for all lanes at this line of the source. Returns what each has brought.
extern "C" const int* meet(int line, int value);
extern "C" unsigned ballot(int line, bool flag);
#define __syncwarp() meet(__LINE__, 0)
#define __shfl_sync(all, value, from) meet(__LINE__, value)[from]
#define __ballot_sync(all, flag) ballot(__LINE__, flag)

#define __ldg(pointer) *(pointer)
#define __ffsll __builtin_ffsll
#define __popc __builtin_popcount
#define __int_as_float(x) __builtin_bit_cast(float, x)
#define __float_as_int(x) __builtin_bit_cast(int, x)
#define __longlong_as_double(x) __builtin_bit_cast(double, x)
#define __double_as_longlong(x) __builtin_bit_cast(long long, x)
#define MATH(name) extern "C" float name##f(float); extern "C" double name(double);
MATH(fabs) MATH(sqrt) MATH(floor) MATH(trunc) MATH(rint)

// Warps meet only in the queue, whose counter is an int.
INLINE int atomicAdd(int* p, int x) { return __atomic_fetch_add(p, x, __ATOMIC_RELAXED); }
INLINE void atomicAdd(unsigned long long* p, unsigned long long x) { *p += x; }
INLINE void atomicAdd(double* p, double x) { *p += x; }
INLINE void atomicOr(int* p, int x) { *p |= x; }

// The few calls of NVIDIA's driver that we make, for a "card" that is this CPU.
//
// A warp is a thread, and its lanes are 32 coroutines. Each runs alone until the next barrier, by
// turns from the first lane up and from the last down, so a missing barrier gives a wrong result.
// As on a card, it is an error if the lanes part ways, or if an access is not aligned.
#include <dlfcn.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdlib.h>
#include <ucontext.h>

#ifndef CUDA_VERSION  // A test includes the real header, which then checks every signature.
typedef int CUresult, CUdevice;
typedef void *CUcontext, *CUmodule, *CUfunction, *CUstream;
#endif

enum { OK = 0, INVALID = 1, NO_CONTEXT = 201, MISALIGNED = 716, DIVERGED = 719 };
enum { LANES = 32, STACK_BYTES = 1 << 21, FINISHED = -1 };
struct Index { unsigned x; };

struct Warp {
  void (*kernel)(long long, long long, long long, long long);
  long long** arguments;
  unsigned block;
  pthread_t thread;
  int lane, round, error, lines[LANES], values[2][LANES];
  jmp_buf scheduler, lanes[LANES];  // swapcontext would make a system call each time.
};
static __thread Warp* warp;
static __thread int contexts;

static void run_lane() {
  long long** given = warp->arguments;
  warp->kernel(*given[0], *given[1], *given[2], *given[3]);
  warp->lines[warp->lane] = FINISHED;
  _longjmp(warp->scheduler, 1);
}

static void resume_lane(char* stacks) {
  if (_setjmp(warp->scheduler)) return;
  if (warp->round) _longjmp(warp->lanes[warp->lane], 1);
  ucontext_t start;
  getcontext(&start);
  start.uc_stack.ss_sp = stacks + warp->lane * STACK_BYTES;
  start.uc_stack.ss_size = STACK_BYTES;
  start.uc_link = nullptr;
  makecontext(&start, run_lane, 0);
  setcontext(&start);
}

static void* run_warp(void* own) {
  warp = (Warp*)own;
  char* stacks = (char*)malloc(LANES * STACK_BYTES);
  for (; !warp->error && warp->lines[0] != FINISHED; warp->round++) {
    for (int turn = 0; turn < LANES; turn++) {
      warp->lane = warp->round % 3 ? turn : LANES - 1 - turn;  // Barriers come in pairs.
      resume_lane(stacks);
    }
    for (int line : warp->lines)
      if (line != warp->lines[0]) warp->error = DIVERGED;
  }
  free(stacks);
  return nullptr;
}

extern "C" {

Index thread_index() { return {(unsigned)warp->lane}; }
Index block_index() { return {warp->block}; }

const int* meet(int line, int value) {
  int* values = warp->values[warp->round % 2];  // A lane may bring its next before all have read.
  values[warp->lane] = value;
  warp->lines[warp->lane] = line;
  if (!_setjmp(warp->lanes[warp->lane])) _longjmp(warp->scheduler, 1);
  return values;
}

unsigned ballot(int line, bool flag) {
  const int* flags = meet(line, flag);
  unsigned word = 0;
  for (int lane = 0; lane < LANES; lane++) word |= (unsigned)flags[lane] << lane;
  return word;
}

// The compiler's check of alignment calls this.
void __ubsan_handle_type_mismatch_v1(void*, void*) { warp->error = MISALIGNED; }

CUresult cuInit(unsigned flags) { return CUresult(flags ? INVALID : OK); }
CUresult cuDeviceGet(CUdevice* device, int ordinal) { return *device = ordinal, CUresult(OK); }

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) {
  *context = (CUcontext)run_warp;  // Any address of 64 bits.
  return CUresult(OK);
}

CUresult cuCtxPushCurrent_v2(CUcontext context) {
  contexts++;
  return CUresult(context == (CUcontext)run_warp ? OK : NO_CONTEXT);
}

CUresult cuCtxPopCurrent_v2(CUcontext*) { return CUresult(contexts-- ? OK : NO_CONTEXT); }

// The image is the path of a shared library.
CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  *module = (CUmodule)dlopen((const char*)image, RTLD_NOW);
  return CUresult(!contexts ? NO_CONTEXT : *module ? OK : INVALID);
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  *function = (CUfunction)dlsym(module, name);
  return CUresult(*function ? OK : INVALID);
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, CUfunction, int size, size_t) {
  *blocks = 2;
  return CUresult(!contexts ? NO_CONTEXT : size == LANES ? OK : INVALID);
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned grid_y, unsigned grid_z,
                        unsigned threads, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream, void** arguments, void** extra) {
  if (!contexts) return CUresult(NO_CONTEXT);
  if (!blocks || threads != LANES || grid_y * grid_z * block_y * block_z != 1 || shared_bytes || extra)
    return CUresult(INVALID);
  Warp* warps = (Warp*)calloc(blocks, sizeof(Warp));
  for (unsigned block = 0; block < blocks; block++) {
    warps[block].kernel = (decltype(Warp::kernel))function;
    warps[block].arguments = (long long**)arguments;
    warps[block].block = block;
    pthread_create(&warps[block].thread, nullptr, run_warp, &warps[block]);
  }
  int error = OK;
  for (unsigned block = 0; block < blocks; block++) {
    pthread_join(warps[block].thread, nullptr);
    if (warps[block].error) error = warps[block].error;
  }
  free(warps);
  return CUresult(error);
}

CUresult cuGetErrorString(CUresult error, const char** words) {
  *words = (int)error == MISALIGNED ? "misaligned address"
           : (int)error == DIVERGED ? "the lanes parted ways"
                                    : "invalid call";
  return CUresult(OK);
}

}

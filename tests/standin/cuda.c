/* The stand-in libcuda. Capitals come from build() in __init__.py; device memory is the heap. */
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <unistd.h>

enum { OK = 0, OUT_OF_MEMORY = 2, DEVICE_UNAVAILABLE = 46, NO_DEVICE = 100, ECC_UNCORRECTABLE = 214, NOT_SUPPORTED = 801 };

static int current, count, visible[64];
static double copied;

/* A killed process cannot be reaped until its tracer lets go, which is how a parent sees one
   that is stuck in the driver. The tracer also keeps the output pipe open. */
static void outlive_kill(void) {
    pid_t stuck = getpid();
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    if (fork() == 0) {
        setsid();
        ptrace(PTRACE_SEIZE, stuck, 0, 0);
        sleep(20);
        _exit(0);
    }
}

static void stop_if_faulty(void) {
    if (FAULT == CRASH) raise(SIGSEGV);
    if (FAULT == UNKILLABLE) outlive_kill();
    if (FAULT == HANG || FAULT == UNKILLABLE) sleep(120);
}

/* GPUs are named by their index, and slices as MIG-<index>. A process gets only one slice. */
int cuInit(unsigned flags) {
    const char *names = getenv("CUDA_VISIBLE_DEVICES"), *ready = getenv("STANDIN_READY");
    if (BAD_GPU < 0) stop_if_faulty();
    if (INIT_ERROR && (!ready || access(ready, F_OK))) return INIT_ERROR;
    if (!GPUS || !SLICES || (names && (!*names || *names == '-'))) return NO_DEVICE;
    count = 0;
    if (!names)
        while (count < GPUS) visible[count] = count, count++;
    for (const char *at = names; at; at = strchr(at, ',') ? strchr(at, ',') + 1 : NULL)
        visible[count++] = atoi(at + strspn(at, "MIG-"));
    if (SLICES > 0) count = 1;
    return OK;
}

static int has(int fault, int gpu) { return FAULT == fault && (BAD_GPU < 0 || gpu == BAD_GPU); }

int cuGetErrorName(int error, const char **name) {
    *name = error == NO_DEVICE           ? "CUDA_ERROR_NO_DEVICE"
            : error == ECC_UNCORRECTABLE ? "CUDA_ERROR_ECC_UNCORRECTABLE"
            : error == NOT_SUPPORTED     ? "CUDA_ERROR_NOT_SUPPORTED"
                                         : "CUDA_ERROR_UNKNOWN";
    return OK;
}
int cuGetErrorString(int error, const char **text) { return cuGetErrorName(error, text); }

int cuDriverGetVersion(int *version) { return *version = CUDA, OK; }
int cuDeviceGetCount(int *number) { return *number = count, OK; }
int cuDeviceGet(int *device, int index) { return *device = index, OK; }
int cuDeviceTotalMem_v2(size_t *bytes, int device) { return *bytes = (size_t)16 << 30, OK; }
int cuDeviceGetName(char *name, int size, int device) {
    return snprintf(name, size, "Stand-in GPU"), OK;
}
int cuDeviceGetPCIBusId(char *id, int size, int device) {
    return snprintf(id, size, "0000:%02X:00.0", visible[device] + 1), OK;
}
int cuDeviceComputeCapability(int *major, int *minor, int device) {
    return *major = CAPABILITY / 10, *minor = CAPABILITY % 10, OK;
}
int cuDeviceGetAttribute(int *value, int attribute, int device) {
    switch (attribute) {
    case 10: *value = 32; break; /* warp size */
    case 16: *value = 40; break; /* multiprocessors: TensorFlow ignores a GPU with few */
    case 13: *value = 1500000; break; /* kHz */
    case 18: *value = 0; break;  /* integrated */
    case 20: *value = has(EXCLUSIVE, visible[device]) ? 3 : 0; break; /* compute mode */
    case 36: *value = 5000000; break; /* the memory's kHz and bits: 320 GB/s */
    case 37: *value = 256; break;
    case 75: *value = CAPABILITY / 10; break;
    case 76: *value = CAPABILITY % 10; break;
    default: *value = 1024;
    }
    return OK;
}

#if COMPUTES
int cuDevicePrimaryCtxRetain(intptr_t *context, int device) {
    int gpu = visible[device];
    if (has(EXCLUSIVE, gpu) || has(UNAVAILABLE, gpu)) return DEVICE_UNAVAILABLE;
    return *context = gpu + 1, has(FULL, gpu) || has(FILLING, gpu) ? OUT_OF_MEMORY : OK;
}
int cuCtxSetCurrent(intptr_t context) { return current = context - 1, OK; }
int cuCtxSynchronize(void) { return OK; }
int cuMemGetInfo_v2(size_t *free, size_t *total) { return *free = *total = 1 << 22, OK; }
int cuMemAlloc_v2(void **pointer, size_t size) { return *pointer = malloc(size), OK; }
int cuMemFree_v2(void *pointer) { return free(pointer), OK; }
int cuMemcpyHtoD_v2(void *to, void *from, size_t size) { return memcpy(to, from, size), OK; }
int cuMemcpyDtoH_v2(void *to, void *from, size_t size) { return memcpy(to, from, size), OK; }
int cuModuleLoadData(void **module, const char *ptx) { return OK; }
int cuModuleGetFunction(char *function, void *module, const char *name) { return *function = *name, OK; }

/* Time is made up: copies run at 280 GB/s, and ten of verify's matrix products at 25 TFLOP/s. */
int cuEventCreate(void **event, unsigned flags) { return OK; }
int cuEventRecord(void *event, void *stream) { return OK; }
int cuEventSynchronize(void *event) { return OK; }
int cuMemcpyDtoDAsync_v2(void *to, void *from, size_t size) { return copied += 2.0 * size, OK; }
int cuEventElapsedTime(float *milliseconds) {
    double seconds = copied ? copied / 280e9 : 10 * 2.0 * 512 * 512 * 512 / 25e12;
    return copied = 0, *milliseconds = seconds * (has(SLOW, current) ? 3000 : 1000), OK;
}

static int pattern(uint64_t *words, uint64_t size, uint64_t seed, unsigned *errors) {
    for (uint64_t i = 0; i < size / 8; i++)
        if (errors) *errors += words[i] != (i ^ seed);
        else words[i] = i ^ seed;
    if (has(BAD_CELL, current)) words[1000] |= 1;
    return OK;
}

int cuLaunchKernel(intptr_t function, unsigned blocks, unsigned by, unsigned bz, unsigned threads,
                   unsigned ty, unsigned tz, unsigned shared, void *stream, void ***parameters) {
    if (function == 'p')
        return pattern(*parameters[0], (uint64_t)*parameters[1], (uint64_t)*parameters[2], *parameters[3]);
    float *x = *parameters[0];
    for (unsigned i = 0; i < blocks * threads; i++) x[i] = 3 * x[i] + 1;
    if (current != BAD_GPU) return OK;
    stop_if_faulty();
    if (FAULT == WRONG) x[1000] += 1;
    return FAULT == ERROR ? ECC_UNCORRECTABLE : OK;
}

/* Two sockets of four GPUs. */
int cuDeviceCanAccessPeer(int *can, int device, int peer) { return *can = device / 4 == peer / 4, OK; }
int cuCtxEnablePeerAccess(intptr_t peer, unsigned flags) { return OK; }
int cuMemcpyPeer(void *to, intptr_t to_context, void *from, intptr_t from_context, size_t size) {
    if (FAULT != BAD_COPY || to_context - 1 != BAD_GPU) memcpy(to, from, size);
    return OK;
}
#else
int cuDevicePrimaryCtxRetain(void **context, int device) { return NOT_SUPPORTED; }
#endif

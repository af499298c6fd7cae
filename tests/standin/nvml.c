/* The stand-in NVML. From 2.21, TensorFlow lists no GPU without one. */
#include <stdint.h>
#include <stdio.h>

/* A GPU's handle is its index + 1, and a slice's its index among all slices + 101. */
static int has(int fault, intptr_t device) {
    return FAULT == fault && (BAD_GPU < 0 || (device - 1) % 100 == BAD_GPU);
}

int nvmlInit_v2(void) { return 0; }
int nvmlShutdown(void) { return 0; }
const char *nvmlErrorString(int error) { return "error in the stand-in NVML"; }
int nvmlSystemGetDriverVersion(char *text, unsigned size) { return snprintf(text, size, DRIVER), 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { return *count = GPUS, 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, intptr_t *device) { return *device = index + 1, 0; }

int nvmlDeviceGetCurrentClocksThrottleReasons(intptr_t device, uint64_t *reasons) {
    return *reasons = has(POWER_BRAKE, device) ? 0x80 : has(HOT, device) ? 0x48 : 0x1, 0;
}

#if COMPUTES
int nvmlDeviceGetName(intptr_t device, char *name) { return sprintf(name, "Stand-in GPU"), 0; }
int nvmlDeviceGetUUID(intptr_t device, char *uuid) {
    return sprintf(uuid, device > 100 ? "MIG-%d" : "GPU-%d", (int)(device - 1) % 100), 0;
}
int nvmlDeviceGetPciInfo_v3(intptr_t device, char *id) { return sprintf(id, "0000:%02X:00.0", (int)device), 0; }
int nvmlDeviceGetMemoryInfo(intptr_t device, uint64_t *bytes) {
    bytes[0] = 16ull << 30;
    bytes[1] = has(FULL, device) ? 1 << 28 : has(FILLING, device) || has(SHARED, device) ? 4ull << 30 : bytes[0];
    return 0;
}
int nvmlDeviceGetTotalEccErrors(intptr_t device, int type, int counter, uint64_t *errors) {
    return *errors = 2 * has(ECC_ERRORS, device), 0;
}
int nvmlDeviceGetRemappedRows(intptr_t device, int *corrected, int *uncorrected, int *pending) {
    return *pending = has(REMAP_PENDING, device), 0;
}
int nvmlDeviceGetMaxPcieLinkWidth(intptr_t device, int *width) { return *width = 16, 0; }
int nvmlDeviceGetCurrPcieLinkWidth(intptr_t device, int *width) { return *width = has(NARROW, device) ? 4 : 16, 0; }
int nvmlDeviceGetNvLinkState(intptr_t device, int link, int *active) {
    return *active = GPUS > 1 && link < 12 - has(LINK_DOWN, device), 0;
}
int nvmlDeviceGetMigMode(intptr_t device, int *mode) { return *mode = SLICES >= 0, 0; }
int nvmlDeviceGetMaxMigDeviceCount(intptr_t device, int *count) { return *count = 7, 0; }
int nvmlDeviceGetMigDeviceHandleByIndex(intptr_t device, int index, intptr_t *slice) {
    return *slice = 101 + (device - 1) * SLICES + index, index < SLICES ? 0 : 6;
}
#endif

/* Parts of a stand-in driver that work in a container, which has none of the lab's files.
   With -DDRIVER, the NVML that NVIDIA's container toolkit calls; without, nvidia-smi. */
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define UUID "GPU-00000000-0000-0000-0000-000000000001"
enum { NOT_SUPPORTED = 3 };

#ifdef DRIVER
int nvmlInit(void) { return 0; }
int nvmlInit_v2(void) { return 0; }
int nvmlShutdown(void) { return 0; }
const char *nvmlErrorString(int error) { return "error in the stand-in NVML"; }
int nvmlSystemGetDriverVersion(char *text) { return strcpy(text, DRIVER), 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { return *count = 1, 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, intptr_t *device) { return *device = 1, 0; }
int nvmlDeviceGetHandleByUUID(const char *uuid, intptr_t *device) { return *device = 1, 0; }
int nvmlDeviceGetUUID(intptr_t device, char *text) { return strcpy(text, UUID), 0; }
int nvmlDeviceGetName(intptr_t device, char *text) { return strcpy(text, "Tesla T4"), 0; }
int nvmlDeviceGetIndex(intptr_t device, unsigned *index) { return *index = 0, 0; }
int nvmlDeviceGetMinorNumber(intptr_t device, unsigned *minor) { return *minor = 0, 0; }
int nvmlDeviceIsMigDeviceHandle(intptr_t device, unsigned *is) { return *is = 0, 0; }
int nvmlDeviceGetMigMode(void) { return NOT_SUPPORTED; }
int nvmlDeviceGetMaxMigDeviceCount(intptr_t device, unsigned *count) { return *count = 0, 0; }

/* The bus id comes after a short form of it and five numbers. */
int nvmlDeviceGetPciInfo_v3(intptr_t device, char *info) {
    return strcpy(info + 36, "00000000:00:04.0"), 0;
}
#else
int cuInit(unsigned), cuDeviceGetName(char *, int, int);
int nvmlSystemGetDriverVersion(char *, unsigned);

/* It lists the GPU only if the loader finds both libraries, and the device node is there. */
int main(int count, char **words) {
    char name[96], driver[96];
    if (count != 2 || strcmp(words[1], "-L")) return execv("/usr/lib/lab/nvidia-smi", words), 127;
    if (access("/dev/nvidia0", F_OK) || cuInit(0) || cuDeviceGetName(name, sizeof name, 0)) return 9;
    nvmlSystemGetDriverVersion(driver, sizeof driver);
    return printf("GPU 0: %s on driver %s (UUID: " UUID ")\n", name, driver), 0;
}
#endif

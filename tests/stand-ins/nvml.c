/* Stands in for libnvidia-ml.so.1, with the names, layouts and return codes of NVIDIA's NVML reference.
 * It refuses what the real one would: calls before nvmlInit, unknown handles, short buffers, unversioned structs.
 * -DTROUBLED adds a GPU in MIG mode and one that is lost; -DMISMATCH makes it a library of another driver version.
 * Every process called gpu-load holds 1 GiB of each GPU, and keeps it 40% busy. */
#include <glob.h>
#include <stdio.h>
#include <string.h>

enum { SUCCESS, UNINITIALIZED, INVALID_ARGUMENT, NOT_SUPPORTED, NOT_FOUND = 6, INSUFFICIENT_SIZE, GPU_IS_LOST = 15,
       LIB_RM_VERSION_MISMATCH = 18, ARGUMENT_VERSION_MISMATCH = 25 };

struct device { const char *uuid, *name; unsigned long long mebibytes; int major, minor; };
struct memory { unsigned version; unsigned long long total, reserved, free, used; };

static const struct device DEVICES[] = {
    {"GPU-a", "Stand-in 24", 24564, 8, 9},
    {"GPU-b", "Stand-in 48", 49140, 8, 6},
    {"GPU-c", "Stand-in 80", 81559, 9, 0},
    {"GPU-d", "Lost", 0, 0, 0},
    {"MIG-x", "Stand-in 80 MIG 3g.40gb", 40192, 0, 0},
    {"MIG-y", "Stand-in 80 MIG 1g.10gb", 9984, 0, 0},
};
#define CUT_UP (&DEVICES[2])
#define LOST (&DEVICES[3])
#define FIRST_INSTANCE (&DEVICES[4])
#ifdef TROUBLED
#define COUNT 4
#else
#define COUNT 2
#endif

static int users;
#define READY if (users == 0) return UNINITIALIZED
#define KNOWN(device) READY; if (device < DEVICES || device > FIRST_INSTANCE + 1) return INVALID_ARGUMENT

static int give(const char *text, char *buffer, unsigned length) {
    if (strlen(text) >= length) return INSUFFICIENT_SIZE;
    strcpy(buffer, text);
    return SUCCESS;
}

int nvmlInit_v2(void) {
#ifdef MISMATCH
    return LIB_RM_VERSION_MISMATCH;
#endif
    users++;
    return SUCCESS;
}
int nvmlShutdown(void) { READY; users--; return SUCCESS; }
int nvmlSystemGetDriverVersion(char *buffer, unsigned length) { READY; return give("570.86.15", buffer, length); }
int nvmlSystemGetCudaDriverVersion_v2(int *version) { READY; *version = 12080; return SUCCESS; }
int nvmlDeviceGetCount_v2(unsigned *count) { READY; *count = COUNT; return SUCCESS; }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, const struct device **device) {
    READY;
    if (index >= COUNT) return INVALID_ARGUMENT;
    *device = &DEVICES[index];
    return *device == LOST ? GPU_IS_LOST : SUCCESS;
}

int nvmlDeviceGetUUID(const struct device *it, char *buffer, unsigned length) { KNOWN(it); return give(it->uuid, buffer, length); }
int nvmlDeviceGetName(const struct device *it, char *buffer, unsigned length) { KNOWN(it); return give(it->name, buffer, length); }

int nvmlDeviceGetMemoryInfo_v2(const struct device *it, struct memory *memory) {
    KNOWN(it);
    if (memory->version != (sizeof *memory | 2 << 24)) return ARGUMENT_VERSION_MISMATCH;
    memory->total = memory->free = it->mebibytes << 20;
    return SUCCESS;
}

int nvmlDeviceGetCudaComputeCapability(const struct device *it, int *major, int *minor) {
    KNOWN(it);
    if (it >= FIRST_INSTANCE) return INVALID_ARGUMENT;
    *major = it->major;
    *minor = it->minor;
    return SUCCESS;
}

int nvmlDeviceGetMigMode(const struct device *it, unsigned *current, unsigned *pending) {
    KNOWN(it);
    if (it != CUT_UP) return NOT_SUPPORTED;
    *current = *pending = 1;
    return SUCCESS;
}

int nvmlDeviceGetMaxMigDeviceCount(const struct device *it, unsigned *count) { KNOWN(it); *count = it == CUT_UP ? 7 : 0; return SUCCESS; }

int nvmlDeviceGetMigDeviceHandleByIndex(const struct device *it, unsigned index, const struct device **instance) {
    KNOWN(it);
    if (it != CUT_UP || index >= 7) return INVALID_ARGUMENT;
    if (index > 1) return NOT_FOUND;
    *instance = FIRST_INSTANCE + index;
    return SUCCESS;
}

int nvmlDeviceGetHandleByUUID(const char *uuid, const struct device **device) {
    READY;
    for (*device = DEVICES; *device < DEVICES + COUNT; ++*device)
        if (strcmp((*device)->uuid, uuid) == 0) return SUCCESS;
    return NOT_FOUND;
}

#define MOST_LOADS 64

static unsigned find_loads(unsigned *pids) {
    glob_t found = {0};
    unsigned count = 0;
    glob("/proc/[0-9]*/comm", 0, NULL, &found);
    for (size_t at = 0; at < found.gl_pathc && count < MOST_LOADS; at++) {
        char name[32] = "";
        FILE *file = fopen(found.gl_pathv[at], "r");
        if (!file) continue;
        if (fgets(name, sizeof name, file) && strcmp(name, "gpu-load\n") == 0) count += sscanf(found.gl_pathv[at], "/proc/%u", pids + count);
        fclose(file);
    }
    globfree(&found);
    return count;
}

struct process { unsigned pid; unsigned long long memory; unsigned gpu_instance, compute_instance; };
struct sample { unsigned pid; unsigned long long time; unsigned sm, memory, encoder, decoder; };

int nvmlDeviceGetComputeRunningProcesses_v3(const struct device *it, unsigned *count, struct process *processes) {
    KNOWN(it);
    unsigned pids[MOST_LOADS], room = *count;
    if ((*count = find_loads(pids)) > room) return INSUFFICIENT_SIZE;
    for (unsigned at = 0; at < *count; at++) processes[at] = (struct process){pids[at], 1 << 30, -1, -1};
    return SUCCESS;
}

int nvmlDeviceGetProcessUtilization(const struct device *it, struct sample *samples, unsigned *count, unsigned long long since) {
    KNOWN(it);
    unsigned pids[MOST_LOADS], room = samples ? *count : 0;
    if ((*count = find_loads(pids)) == 0) return NOT_FOUND;
    if (*count > room) return INSUFFICIENT_SIZE;
    for (unsigned at = 0; at < *count; at++) samples[at] = (struct sample){pids[at], since + 1, 40, 0, 0, 0};
    return SUCCESS;
}

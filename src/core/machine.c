#include "core/machine.h"

#include "core/memory.h"

#include <limits.h>
#include <math.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    MAX_CPUS = ISO_CPU_WORDS * 64
};

/* Files in /proc and /sys report no size, so they are read until the buffer is full. */
ISO_PRINTF(3) static bool read_text(char *text, size_t capacity, const char *path_format, ...) {
    char path[PATH_MAX];
    va_list arguments;
    va_start(arguments, path_format);
    int length = vsnprintf(path, sizeof path, path_format, arguments);
    va_end(arguments);
    FILE *file = length > 0 && length < PATH_MAX ? fopen(path, "re") : NULL;
    if (!file)
        return false;
    size_t size = fread(text, 1, capacity - 1, file);
    text[size] = '\0';
    fclose(file);
    return size > 0;
}

/* A core is known by the lowest of its hardware threads. */
static int core_of(const char *root, int cpu) {
    char text[64];
    if (!read_text(text, sizeof text, "%s/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list", root,
                   cpu))
        return cpu;
    char *end = NULL;
    long first = strtol(text, &end, 10);
    return end != text && first >= 0 && first < MAX_CPUS ? (int)first : cpu;
}

/* Version 2 has "QUOTA PERIOD" or "max PERIOD" in one file; version 1 has two, and -1 for no limit. */
static double folder_quota(const char *root, const char *folder, bool version_2) {
    char quota[64], period[64];
    double limit = 0, span = 0;
    if (version_2) {
        if (!read_text(quota, sizeof quota, "%s/sys/fs/cgroup%s/cpu.max", root, folder))
            return 0;
        char *rest = NULL;
        limit = strtod(quota, &rest);
        span = strtod(rest, NULL);
    } else if (read_text(quota, sizeof quota, "%s/sys/fs/cgroup/cpu%s/cpu.cfs_quota_us", root, folder) &&
               read_text(period, sizeof period, "%s/sys/fs/cgroup/cpu%s/cpu.cfs_period_us", root, folder)) {
        limit = strtod(quota, NULL);
        span = strtod(period, NULL);
    }
    return limit > 0 && span > 0 ? limit / span : 0;
}

static double tighter(double a, double b) {
    return a > 0 && (b <= 0 || a < b) ? a : b;
}

/* Every ancestor limits too. In a container only the top folder may exist. Consumes `folder`. */
static double inherited_quota(const char *root, char *folder, bool version_2) {
    double quota = folder_quota(root, folder, version_2);
    for (char *slash = strrchr(folder, '/'); slash; slash = strrchr(folder, '/')) {
        *slash = '\0';
        quota = tighter(quota, folder_quota(root, folder, version_2));
    }
    return quota;
}

static bool lists_cpu(char *controllers) {
    for (const char *name; (name = strsep(&controllers, ","));)
        if (strcmp(name, "cpu") == 0)
            return true;
    return false;
}

/* Each line is "ID:CONTROLLERS:FOLDER", with no controllers in version 2. */
static double cgroup_quota(const char *root) {
    char text[8192];
    if (!read_text(text, sizeof text, "%s/proc/self/cgroup", root))
        return 0;
    double quota = 0;
    char *rest = text;
    for (char *line; (line = strsep(&rest, "\n"));) {
        strsep(&line, ":");
        char *controllers = strsep(&line, ":");
        if (!line)
            continue;
        bool version_2 = !*controllers;
        if (version_2 || lists_cpu(controllers))
            quota = tighter(quota, inherited_quota(root, line, version_2));
    }
    return quota;
}

iso_machine iso_machine_read(const char *root, const uint64_t cpus[ISO_CPU_WORDS]) {
    iso_machine machine = {.quota_cores = cgroup_quota(root)};
    memcpy(machine.cpus, cpus, sizeof machine.cpus);
    bool counted[MAX_CPUS] = {false};
    for (int cpu = 0; cpu < MAX_CPUS; cpu++) {
        if (!(cpus[cpu / 64] >> (cpu % 64) & 1))
            continue;
        int core = core_of(root, cpu);
        machine.logical_cores++;
        machine.physical_cores += !counted[core];
        counted[core] = true;
    }
    machine.logical_cores = ISO_MAX(machine.logical_cores, 1);
    machine.physical_cores = ISO_MAX(machine.physical_cores, 1);
    return machine;
}

iso_machine iso_machine_probe(int pid) {
    cpu_set_t mask[MAX_CPUS / CPU_SETSIZE];
    bool known = sched_getaffinity(pid, sizeof mask, mask) == 0;
    long online = sysconf(_SC_NPROCESSORS_ONLN);
    uint64_t cpus[ISO_CPU_WORDS] = {0};
    for (int cpu = 0; cpu < MAX_CPUS; cpu++)
        if (known ? CPU_ISSET_S(cpu, sizeof mask, mask) : cpu < online)
            cpus[cpu / 64] |= UINT64_C(1) << (cpu % 64);
    return iso_machine_read("", cpus);
}

iso_budget iso_machine_budget(const iso_machine *machine, int sharers, int neighbours) {
    int logical = machine->logical_cores / sharers;
    /* A quota of 1.5 cores is better filled by two threads than left to one. */
    if (machine->quota_cores > 0)
        logical = (int)fmin(logical, ceil(machine->quota_cores) / neighbours);
    int physical = ISO_MIN(machine->physical_cores / sharers, logical);
    return (iso_budget){.compute_threads = ISO_MAX(physical, 1), .logical_cores = logical};
}

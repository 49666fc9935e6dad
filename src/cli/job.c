#include "cli/job.h"

#include "cli/launch.h"
#include "cli/supervise.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    EXIT_FAILED = 1,
    EXIT_USAGE = 2,
    EXIT_STOPPED = 75
};

static int conclude(iso_status status, bool speaks, const iso_error *error) {
    if (!status)
        return 0;
    if (speaks)
        fprintf(stderr, "isotrain: %s%s\n", status == ISO_STOPPED ? "" : "error: ", error->message);
    return status == ISO_ERROR_USAGE ? EXIT_USAGE : status == ISO_STOPPED ? EXIT_STOPPED : EXIT_FAILED;
}

/* The supervisor puts the reason into its own line, and launches again. */
static int report_lost_peers(const iso_error *error) {
    iso_launch_note(ISO_NOTE_GAVE_UP, error->message);
    return EXIT_FAILED;
}

static iso_status check_device(const char *device, iso_error *error) {
    if (!device || strcmp(device, "auto") == 0 || strcmp(device, "cpu") == 0)
        return ISO_OK;
    if (strcmp(device, "cuda") == 0 || strncmp(device, "cuda:", 5) == 0)
        return iso_fail(error, ISO_ERROR_USAGE,
                        "--device %s: this build has no CUDA back end; use --device cpu", device);
    return iso_fail(error, ISO_ERROR_USAGE, "--device takes auto or cpu, not '%s'", device);
}

/* A later launch may have lost hosts, and must run on those that are left. */
static iso_status count_workers(iso_distribute_settings *distribute, int processes, int *workers,
                                iso_error *error) {
    const char *launch = getenv("ISOTRAIN_LAUNCH"), *attempt = launch ? strrchr(launch, ':') : NULL;
    *workers = processes;
    if (!distribute)
        return ISO_OK;
    if (attempt && strcmp(attempt, ":1") != 0 && distribute->servers > processes / 2)
        distribute->servers = processes / 2;
    return iso_distribute_workers(distribute, processes, workers, error);
}

static iso_status take_part(const iso_job *job, const iso_arguments *arguments, iso_group *group,
                            iso_error *error) {
    /* A supervisor starts fewer processes when hosts are lost. */
    if (!iso_launch_supervised() && arguments->processes > 0 && arguments->processes != iso_group_size(group))
        return iso_fail(error, ISO_ERROR_USAGE,
                        "-n is %d, but the launcher started %d processes; leave -n out", arguments->processes,
                        iso_group_size(group));
    iso_workers workers = {0};
    int computing = 0;
    iso_status status = count_workers(job->distribute, iso_group_size(group), &computing, error);
    if (!status)
        status = iso_workers_start(group, computing, arguments->threads, arguments->loader_threads, &workers,
                                   error);
    if (!status)
        status = job->work(job->context, &workers, error);
    iso_workers_release(&workers);
    return status;
}

/* A process that has failed joins all the same: the others may not have, and would wait for it. */
static int join(const iso_job *job, const iso_arguments *arguments, iso_error *error) {
    iso_group *group = NULL;
    iso_error joining = {0};
    bool supervised = iso_launch_supervised();
    double timeout = job ? job->timeout_seconds : ISO_GROUP_TIMEOUT_SECONDS;
    iso_status status =
        iso_group_join(supervised ? fmax(timeout, ISO_START_SECONDS) : timeout, &group, &joining);
    if (status)
        return supervised && status == ISO_ERROR_COMM ? report_lost_peers(&joining)
                                                      : conclude(status, iso_group_speaks(NULL), &joining);
    iso_group_set_timeout(group, timeout);
    status = iso_group_agree(group, error->status, error);
    if (!status && job)
        status = take_part(job, arguments, group, error);
    bool lost = supervised && status == ISO_ERROR_COMM && iso_group_is_broken(group);
    int exit_status = lost ? report_lost_peers(error) : conclude(status, iso_group_speaks(group), error);
    iso_group_destroy(group);
    return exit_status;
}

/* `restarts` is NULL for work that cannot resume. */
static int run(const iso_job *job, const int *restarts, const iso_arguments *arguments, iso_error *error) {
    iso_status status = error->status ? error->status : check_device(arguments->device, error);
    iso_launch_options launch = {.processes = arguments->processes, .hosts = arguments->hosts};
    if (!iso_launch_needed(&launch))
        return join(job, arguments, error);
    int exit_status = 0;
    if (!status && restarts)
        status = iso_supervise(&(iso_supervision){launch, job->timeout_seconds, *restarts}, arguments->argv,
                               &exit_status, error);
    else if (!status)
        status = iso_launch(&launch, arguments->argv, &exit_status, error);
    return status ? conclude(status, true, error) : exit_status;
}

int iso_job_run(const iso_job *job, const iso_arguments *arguments, iso_error *error) {
    return run(job, NULL, arguments, error);
}

int iso_job_run_resumable(const iso_job *job, int restarts, const iso_arguments *arguments,
                          iso_error *error) {
    return run(job, &restarts, arguments, error);
}

int iso_job_refuse(iso_error *error) {
    return join(NULL, NULL, error);
}

iso_status iso_flush_output(iso_error *error) {
    if (fflush(stdout) != 0 || ferror(stdout))
        return iso_fail(error, ISO_ERROR_IO, "cannot write to standard output: %s", strerror(errno));
    return ISO_OK;
}

void iso_print_warning(const char *message) {
    fprintf(stderr, "isotrain: warning: %s\n", message);
}

void iso_print_launch_warning(const iso_workers *workers) {
    const char *advice = iso_group_warning(workers->group);
    int cores = iso_machine_probe(0).logical_cores;
    if (advice) {
        iso_print_warning(advice);
    } else if (workers->threads > cores && cores < sysconf(_SC_NPROCESSORS_ONLN)) {
        char message[192];
        snprintf(message, sizeof message,
                 "%d threads are pinned to %d core%s; lower --threads, or give mpirun --bind-to none or srun "
                 "--cpus-per-task=%d",
                 workers->threads, cores, cores == 1 ? "" : "s", workers->threads);
        iso_print_warning(message);
    }
}

void iso_describe_workers(const iso_workers *workers, char *text, size_t size) {
    char hosts[32] = "";
    int threads = workers->threads, ranks = workers->computing, servers = workers->ranks - ranks;
    if (iso_group_hosts(workers->group) > 1 && servers == 0)
        snprintf(hosts, sizeof hosts, " on %d hosts", iso_group_hosts(workers->group));
    if (workers->total_threads == threads * ranks)
        snprintf(text, size, "%d process%s%s with %d thread%s%s", ranks, ranks == 1 ? "" : "es", hosts,
                 threads, threads == 1 ? "" : "s", ranks == 1 ? "" : " each");
    else
        snprintf(text, size, "%d processes%s with %d threads in all", ranks, hosts, workers->total_threads);
    if (iso_group_hosts(workers->group) > 1)
        snprintf(hosts, sizeof hosts, ", on %d hosts", iso_group_hosts(workers->group));
    if (servers > 0)
        snprintf(text + strlen(text), size - strlen(text), ", and %d server%s%s", servers,
                 servers == 1 ? "" : "s", hosts);
}

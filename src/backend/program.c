#include "backend/backend.h"

iso_status iso_program_compile(const iso_program_options *options, iso_program **program, iso_error *error) {
    *program = NULL;
    if (!options->device->host_visible)
        return iso_fail(error, ISO_ERROR_UNSUPPORTED, "no back end computes on the device '%s'",
                        options->device->name);
    iso_status status = iso_backend_cpu.compile(options, program, error);
    if (status != ISO_OK) {
        iso_program_destroy(*program);
        *program = NULL;
    }
    return status;
}

void iso_program_destroy(iso_program *program) {
    if (program)
        program->backend->destroy(program);
}

iso_status iso_program_load_weights(iso_program *program, const float *weights, iso_error *error) {
    return program->backend->load_weights(program, weights, error);
}

iso_status iso_program_run(iso_program *program, int worker, iso_team *team, const iso_work *work,
                           iso_score *score, iso_error *error) {
    return program->backend->run(program, worker, team, work, score, error);
}

bool iso_program_profile(const iso_program *program, int index, iso_kernel_time *time) {
    return program->backend->profile(program, index, time);
}

const char *iso_program_numerics(const iso_program *program) {
    return program->numerics;
}

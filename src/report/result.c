#include "report/result.h"

#include "report/json.h"

#include <inttypes.h>
#include <stdio.h>

void iso_result_describe(const iso_result *result, char *text, size_t size) {
    char metric[96] = "";
    if (result->has_labels)
        snprintf(metric, sizeof metric, ", accuracy %.2f%%", 100 * result->accuracy);
    else if (!isnan(result->input_psnr))
        snprintf(metric, sizeof metric, ", PSNR %.2f dB, input %.2f dB", result->psnr, result->input_psnr);
    else if (!isnan(result->psnr))
        snprintf(metric, sizeof metric, ", PSNR %.2f dB", result->psnr);
    snprintf(text, size, "loss %.4g%s (%" PRId64 " sample%s)", result->loss, metric, result->samples,
             result->samples == 1 ? "" : "s");
}

json_t *iso_json_result(const iso_result *result) {
    if (result->samples == 0)
        return json_null();
    bool labels = result->has_labels;
    return json_pack("{so sI so so}", "loss", iso_json_number(result->loss), "samples",
                     (json_int_t)result->samples, labels ? "accuracy" : "psnr",
                     iso_json_number(labels ? result->accuracy : result->psnr),
                     labels ? "balanced_accuracy" : "input_psnr",
                     iso_json_number(labels ? result->balanced_accuracy : result->input_psnr));
}

char *iso_result_to_json(const iso_result *result) {
    return iso_json_finish(iso_json_result(result), 0);
}

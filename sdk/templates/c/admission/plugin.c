// The admission rule `plugin-name`: allows only the images of a list.
#include <string.h>

#include "berth.h"

void exports_manifest_describe(berth_manifest *manifest) {
    berth_describe(manifest, "plugin-name", "0.1.0", "Say here, in one line, what plugin-name is for");
    berth_provide(manifest, "admission", "plugin-name");
}

bool exports_admission_admit(wit_string_t *json, exports_admission_decision_t *decision, types_error_t *err) {
    const berth_json *ops = berth_json_get(berth_json_parse(json->ptr, json->len), "ops");
    // An error refuses the job, so what cannot be read is never allowed.
    if (!berth_json_is(ops, BERTH_LIST)) {
        return berth_fail(err, TYPES_ERROR_KIND_INVALID, "the job has no list of ops");
    }
    BERTH_JSON_EACH(op, ops) {
        BERTH_JSON_EACH(item, berth_json_get(op, "images")) {
            const char *image = berth_json_text(item);
            if (!image || (strcmp(image, "alpine") != 0 && strcmp(image, "busybox") != 0)) {
                // The job's owner reads the reason, so it says what to change.
                const char *named = image ? image : "an image";
                decision->tag = EXPORTS_ADMISSION_DECISION_REFUSE;
                decision->val.refuse =
                    berth_string(berth_format("%s is not allowed here: use alpine or busybox", named));
                return true;
            }
        }
    }
    decision->tag = EXPORTS_ADMISSION_DECISION_ALLOW;
    return true;
}

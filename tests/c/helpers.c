// A plugin of two kinds that uses the helpers which no template does.
#include <assert.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "berth.h"

void exports_manifest_describe(berth_manifest *manifest) {
    berth_describe(manifest, "my-plugin", "0.1.0", "Tries the helpers");
    berth_provide(manifest, "health", "my-plugin");
    berth_provide(manifest, "admission", "my-plugin");
    berth_declare_setting(manifest, "reason", "Why every job is refused");
}

bool exports_schemas_of_settings(wit_string_t *schema) {
    *schema = berth_string("{\"properties\": {\"reason\": {\"type\": \"string\"}}}");
    return true;
}

// Sums up what it has read.
static const char *read_all(berth_field fields) {
    BERTH_KEYS(fields, "mode", "limits", "tags");
    const char *mode = BERTH_CHOICE(berth_require(fields, "mode"), "tell", "assert", "recurse");
    berth_field limits = berth_get(fields, "limits");
    BERTH_KEYS(limits, "tries", "share", "strict");
    int64_t tries = berth_whole(berth_get(limits, "tries"), 1, 9, 3);
    double share = berth_number(berth_get(limits, "share"), 1);
    bool strict = berth_boolean(berth_get(limits, "strict"), false);
    const char *summary = berth_format("%s %" PRId64 " %g %d", mode ? mode : "", tries, share, strict);
    size_t count;
    berth_field *tags = berth_items(berth_get(fields, "tags"), &count);
    for (size_t place = 0; place < count; place++) {
        const char *tag = berth_text(tags[place]);
        summary = berth_format("%s %s", summary, tag ? berth_encode(tag) : "");
    }
    return summary;
}

bool exports_health_check(probes_borrow_spec_t spec, probes_borrow_findings_t findings, types_error_t *err) {
    berth_field fields = probes_fields(spec);
    read_all(fields);
    probes_report(fields, findings);
    return true;
}

// Each frame is large, so the module's own stack ends before the engine's.
__attribute__((noinline)) static int descend(volatile char *above, int levels) {
    volatile char frame[1 << 16];
    frame[0] = above[0];
    return levels == 0 ? 0 : descend(frame, levels - 1) + frame[0];
}

bool exports_health_probe(probes_borrow_spec_t spec, probes_borrow_port_t port, types_error_t *err) {
    berth_field fields = probes_fields(spec);
    const char *summary = read_all(fields);
    if (!berth_is_sound(fields, err)) {
        return false;
    }
    printf("a first line\n");
    printf("in mode %s\n", summary);
    bool must_fail = berth_starts_with(summary, "assert");
    assert(!must_fail);
    if (berth_starts_with(summary, "recurse")) {
        return descend(&(char){0}, 20) == 0;
    }
    return berth_fail(err, TYPES_ERROR_KIND_UNAVAILABLE, "%s", summary);
}

bool exports_admission_admit(wit_string_t *job, exports_admission_decision_t *decision, types_error_t *err) {
    const char *reason = berth_json_text(berth_setting("reason"));
    decision->tag = EXPORTS_ADMISSION_DECISION_REFUSE;
    decision->val.refuse = berth_string(reason ? reason : "no reason");
    return true;
}

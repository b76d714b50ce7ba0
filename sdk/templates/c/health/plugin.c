// The health check `plugin-name`: the service's front page holds a text.
#include <string.h>

#include "berth.h"

void exports_manifest_describe(berth_manifest *manifest) {
    berth_describe(manifest, "plugin-name", "0.1.0", "Say here, in one line, what plugin-name is for");
    berth_provide(manifest, "health", "plugin-name");
}

// Each reader reports what is wrong with its value, and gives NULL.
static const char *read_wanted(berth_field fields) {
    BERTH_KEYS(fields, "contains");
    return berth_text(berth_require(fields, "contains"));
}

bool exports_health_check(probes_borrow_spec_t spec, probes_borrow_findings_t findings, types_error_t *err) {
    berth_field fields = probes_fields(spec);
    read_wanted(fields);
    probes_report(fields, findings);
    return true;
}

bool exports_health_probe(probes_borrow_spec_t spec, probes_borrow_port_t port, types_error_t *err) {
    berth_field fields = probes_fields(spec);
    const char *wanted = read_wanted(fields);
    http_request_t request = berth_request("GET", "/");
    http_response_t page;
    if (!berth_is_sound(fields, err) || !probes_method_port_send(port, &request, &page, err)) {
        return false;
    }
    if (!strstr(berth_c_string((wit_string_t){page.body.ptr, page.body.len}), wanted)) {
        return berth_fail(err, TYPES_ERROR_KIND_UNAVAILABLE, "the page does not say `%s`", wanted);
    }
    return true;
}

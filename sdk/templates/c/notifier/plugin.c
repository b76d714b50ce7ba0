// The notifier `plugin-name`: posts each event to a URL as a line of text.
#include "berth.h"

// The origin of a table's `url` is granted without asking.
void exports_manifest_describe(berth_manifest *manifest) {
    berth_describe(manifest, "plugin-name", "0.1.0", "Say here, in one line, what plugin-name is for");
    berth_provide(manifest, "notifier", "plugin-name");
}

// Each reader reports what is wrong with its value, and gives NULL.
static const char *read_url(berth_field fields) {
    BERTH_KEYS(fields, "url");
    berth_field field = berth_require(fields, "url");
    const char *url = berth_text(field);
    if (url && !berth_starts_with(url, "https://") && !berth_starts_with(url, "http://")) {
        berth_problem(field, "this is not a URL", "write https://HOST/PATH");
        return NULL;
    }
    return url;
}

bool exports_notifier_check(notifications_borrow_spec_t spec, notifications_borrow_findings_t findings,
                            types_error_t *err) {
    berth_field fields = notifications_fields(spec);
    read_url(fields);
    notifications_report(fields, findings);
    return true;
}

bool exports_notifier_notify(notifications_borrow_spec_t spec, wit_string_t *json, types_error_t *err) {
    berth_field fields = notifications_fields(spec);
    const char *url = read_url(fields);
    if (!berth_is_sound(fields, err)) {
        return false;
    }
    const berth_json *event = berth_json_parse(json->ptr, json->len);
    const char *node = berth_json_text(berth_json_get(berth_json_get(event, "node"), "name"));
    const char *summary = berth_json_text(berth_json_get(event, "summary"));
    const char *line = berth_format("%s: %s", node ? node : "a node", summary ? summary : "an event");
    http_request_t request = berth_request("POST", url);
    berth_set_json(&request, berth_format("{\"text\":%s}", berth_json_quote(line)));
    // A refusal must be an error, so that the host tries again.
    http_response_t reply;
    return berth_fetch(&request, &reply, err);
}

// The publisher `plugin-name`: stores each file with one `PUT` below a URL.
#include <string.h>

#include "berth.h"

void exports_manifest_describe(berth_manifest *manifest) {
    berth_describe(manifest, "plugin-name", "0.1.0", "Say here, in one line, what plugin-name is for");
    berth_provide(manifest, "publisher", "plugin-name");
    // For `url` to work, ask for its origin: `berth_want_http(manifest, "https://files.example")`.
}

// Each reader reports what is wrong with its value, and gives NULL.
static const char *read_url(berth_field fields) {
    BERTH_KEYS(fields, "url");
    berth_field field = berth_require(fields, "url");
    const char *url = berth_text(field);
    // The URL is shown as the destination's name, so it must hold no credential.
    if (url && (!berth_starts_with(url, "https://") || strpbrk(url, "@?#"))) {
        berth_problem(field, "this is not the plain URL of a folder", "write https://HOST/FOLDER");
        return NULL;
    }
    return url;
}

static bool request_for(uploads_borrow_spec_t spec, const char *method, wit_string_t path, http_request_t *request,
                        types_error_t *err) {
    berth_field fields = uploads_fields(spec);
    const char *folder = read_url(fields);
    if (!berth_is_sound(fields, err)) {
        return false;
    }
    const char *slash = folder[strlen(folder) - 1] == '/' ? "" : "/";
    *request = berth_request(method, berth_format("%s%s%s", folder, slash, berth_encode_path(berth_c_string(path))));
    return true;
}

bool exports_publisher_check(uploads_borrow_spec_t spec, uploads_borrow_findings_t findings, types_error_t *err) {
    berth_field fields = uploads_fields(spec);
    const char *url = read_url(fields);
    uploads_report(fields, findings);
    if (url) {
        uploads_method_findings_set_name(findings, berth_arg(url));
    }
    return true;
}

// The plugin only describes the request. The host adds the file, and sends it.
bool exports_publisher_part_request(uploads_borrow_spec_t spec, uploads_borrow_upload_t upload,
                                    uploads_borrow_part_t part, http_request_t *request, types_error_t *err) {
    wit_string_t path;
    uploads_method_upload_path(upload, &path);
    return request_for(spec, "PUT", path, request, err);
}

bool exports_publisher_stored_size(uploads_borrow_spec_t spec, wit_string_t *path, wit_option_u64_t *size,
                                   types_error_t *err) {
    http_request_t head;
    http_response_t reply;
    if (!request_for(spec, "HEAD", *path, &head, err) || !http_send(&head, &reply, err)) {
        return false;
    }
    size->is_some = reply.status == 200 && berth_header_number(&reply, "content-length", &size->val);
    // A refusal that will last means that the store cannot tell.
    bool may_pass = reply.status == 408 || reply.status == 429 || (reply.status >= 500 && reply.status != 501);
    return !may_pass || berth_ok(&reply, err);
}

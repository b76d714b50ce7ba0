// The exports that many plugins do not need. A plugin's own function of the same name replaces one of these.
#include "berth.h"

#define DEFAULT __attribute__((weak))

DEFAULT bool exports_schemas_of_type(wit_string_t *kind, wit_string_t *name, wit_string_t *ret) {
    return false;
}

DEFAULT bool exports_schemas_of_settings(wit_string_t *ret) {
    return false;
}

#ifdef BERTH_RESOURCE

DEFAULT bool exports_resolver_from_short_form(wit_string_t *text, wit_string_t *ret) {
    return false;
}

DEFAULT bool exports_resolver_authorize(resources_borrow_spec_t spec, wit_string_t *context, http_request_t *request,
                                        http_request_t *ret, types_error_t *err) {
    *ret = *request;
    return true;
}

DEFAULT void exports_resolver_explain(resources_borrow_spec_t spec, wit_string_t *context, http_response_t *response,
                                      types_error_t *ret) {
    if (berth_ok(response, ret)) {
        berth_fail(ret, TYPES_ERROR_KIND_INVALID, "the server answered %d", response->status);
    }
}

#endif
#ifdef BERTH_PUBLISHER

DEFAULT bool exports_publisher_from_short_form(wit_string_t *text, wit_string_t *ret) {
    return false;
}

// With nothing planned, one request stores the file.
DEFAULT bool exports_publisher_begin(uploads_borrow_spec_t spec, uploads_borrow_upload_t upload,
                                     uploads_borrow_plan_t plan, types_error_t *err) {
    return true;
}

// The receipt is the ETag of a 2xx reply.
DEFAULT bool exports_publisher_accept(uploads_borrow_spec_t spec, uploads_borrow_upload_t upload,
                                      uploads_borrow_part_t part, http_response_t *response, wit_string_t *ret,
                                      types_error_t *err) {
    const char *etag = berth_header(response, "etag");
    *ret = berth_string(etag ? etag : "");
    return berth_ok(response, err);
}

DEFAULT bool exports_publisher_finish(uploads_borrow_spec_t spec, uploads_borrow_upload_t upload,
                                      wit_list_string_t *receipts, types_error_t *err) {
    return berth_fail(err, TYPES_ERROR_KIND_UNSUPPORTED, "the plugin sets a state, and has no `finish`");
}

DEFAULT bool exports_publisher_abort(uploads_borrow_spec_t spec, uploads_borrow_upload_t upload, types_error_t *err) {
    return berth_fail(err, TYPES_ERROR_KIND_UNSUPPORTED, "the plugin sets a state, and has no `abort`");
}

DEFAULT bool exports_publisher_stored_size(uploads_borrow_spec_t spec, wit_string_t *path, wit_option_u64_t *ret,
                                           types_error_t *err) {
    ret->is_some = false;
    return true;
}

#endif

// The resource `plugin-name`: a file with a greeting, and a download if the job names one.
#include "berth.h"

typedef struct {
    const char *greeting;
    const char *url;
} input;

void exports_manifest_describe(berth_manifest *manifest) {
    berth_describe(manifest, "plugin-name", "0.1.0", "Say here, in one line, what plugin-name is for");
    berth_provide(manifest, "resource", "plugin-name");
    // For `url` to work, ask for its origin: `berth_want_http(manifest, "https://files.example")`.
}

// Each reader reports what is wrong with its value, and gives NULL.
static input read_input(berth_field fields) {
    BERTH_KEYS(fields, "greeting", "url");
    return (input){
        .greeting = berth_text(berth_require(fields, "greeting")),
        .url = berth_text(berth_get(fields, "url")),
    };
}

bool exports_resolver_check(resources_borrow_spec_t spec, resources_borrow_findings_t findings, types_error_t *err) {
    berth_field fields = resources_fields(spec);
    read_input(fields);
    resources_report(fields, findings);
    return true;
}

// The plugin only describes the file. The host fetches it.
static bool add_download(resources_borrow_listing_t listing, const char *url, types_error_t *err) {
    http_request_t head = berth_request("HEAD", url);
    http_response_t reply;
    if (!berth_fetch(&head, &reply, err)) {
        return false;
    }
    http_request_t get = berth_request("GET", url);
    resources_own_file_t file = resources_static_file_remote(berth_arg("download"), &get);
    uint64_t size;
    if (berth_header_number(&reply, "content-length", &size)) {
        resources_method_file_set_size(resources_borrow_file(file), size);
    }
    const char *etag = berth_header(&reply, "etag");
    if (etag) {
        resources_method_file_set_etag(resources_borrow_file(file), berth_arg(etag));
    }
    resources_method_listing_add(listing, file);
    return true;
}

bool exports_resolver_resolve(resources_borrow_spec_t spec, wit_string_t *cursor, resources_borrow_listing_t listing,
                              wit_option_string_t *next_cursor, types_error_t *err) {
    berth_field fields = resources_fields(spec);
    input wanted = read_input(fields);
    if (!berth_is_sound(fields, err)) {
        return false;
    }
    wit_list_u8_t content = berth_bytes(berth_format("%s\n", wanted.greeting));
    resources_method_listing_add(listing, resources_static_file_inline(berth_arg("greeting.txt"), &content));
    next_cursor->is_some = false;
    return !wanted.url || add_download(listing, wanted.url, err);
}

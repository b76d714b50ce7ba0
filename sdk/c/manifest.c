#include "manifest.h"

#include <string.h>

#include "text.h"
#include "values.h"

void berth_describe(berth_manifest *manifest, const char *name, const char *version, const char *summary) {
    *manifest = (berth_manifest){0};
    manifest->name = berth_string(name);
    manifest->version = berth_string(version);
    manifest->summary = berth_string(summary);
}

static exports_manifest_kind_t kind_named(const char *name) {
    static const char *const NAMES[] = {
        [EXPORTS_MANIFEST_KIND_OPERATION] = "operation",
        [EXPORTS_MANIFEST_KIND_RESOURCE] = "resource",
        [EXPORTS_MANIFEST_KIND_HEALTH] = "health",
        [EXPORTS_MANIFEST_KIND_PROVIDER] = "provider",
    };
    for (uint8_t tag = 0; tag < EXPORTS_MANIFEST_KIND_OTHER; tag++) {
        if (strcmp(name, NAMES[tag]) == 0) {
            return (exports_manifest_kind_t){.tag = tag};
        }
    }
    return (exports_manifest_kind_t){.tag = EXPORTS_MANIFEST_KIND_OTHER, .val.other = berth_string(name)};
}

void berth_provide(berth_manifest *manifest, const char *kind, const char *name) {
    *BERTH_PUSH(manifest->provides) = (exports_manifest_provided_t){kind_named(kind), berth_string(name)};
}

void berth_want_http(berth_manifest *manifest, const char *pattern) {
    exports_manifest_grant_t *grant = BERTH_PUSH(manifest->grants);
    grant->tag = EXPORTS_MANIFEST_GRANT_HTTP;
    grant->val.http = berth_string(pattern);
}

void berth_want_secret(berth_manifest *manifest, const char *name) {
    exports_manifest_grant_t *grant = BERTH_PUSH(manifest->grants);
    grant->tag = EXPORTS_MANIFEST_GRANT_SECRET;
    grant->val.secret = berth_string(name);
}

void berth_declare_setting(berth_manifest *manifest, const char *name, const char *description) {
    *BERTH_PUSH(manifest->settings) = (exports_manifest_setting_t){berth_string(name), berth_string(description)};
}

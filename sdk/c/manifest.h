// Builds a plugin's description of itself, in `exports_manifest_describe`.
#pragma once

#include "wit.h"

typedef exports_manifest_description_t berth_manifest;

// Starts a manifest that provides nothing and asks for nothing.
void berth_describe(berth_manifest *manifest, const char *name, const char *version, const char *summary);

// Adds a type that jobs or operators can name. `kind` is as in plugin.toml, such as "resource".
void berth_provide(berth_manifest *manifest, const char *kind, const char *name);

// Asks to reach an origin, a `*.` suffix, `public` or `setting:NAME`.
void berth_want_http(berth_manifest *manifest, const char *pattern);
void berth_want_secret(berth_manifest *manifest, const char *name);

// Declares a setting, which `berth_setting` then reads.
void berth_declare_setting(berth_manifest *manifest, const char *name, const char *description);

// Converts between C's strings and those of the bindings, which have a length and no NUL at their end.
#pragma once

#include "json.h"
#include "wit.h"

// A copy of `text`, for the host.
wit_string_t berth_string(const char *text);
wit_list_u8_t berth_bytes(const char *text);

// The same as a pointer, which is how a call to the host takes it.
wit_string_t *berth_arg(const char *text);

#ifdef BERTH_OPERATION
// A list of copies, such as a command: `BERTH_STRINGS("echo", "hello")`.
#define BERTH_STRINGS(...) berth_strings((const char *[]){__VA_ARGS__, NULL})
wit_list_string_t *berth_strings(const char *const *texts);
#endif

// A C string with the host's text. A NUL in it becomes U+FFFD, so that what follows is not lost.
char *berth_c_string(wit_string_t text);

// The operator's value of a setting, or NULL.
const berth_json *berth_setting(const char *name);

// Reads a secret that the plugin is granted, and fails if it is not set.
bool berth_secret(const char *name, const char **value, types_error_t *err);

// Writes to the log that `--verbose` shows, as printf does too. `level` is such as LOG_LEVEL_INFO.
void berth_log(log_level_t level, const char *format, ...) __attribute__((format(printf, 2, 3)));

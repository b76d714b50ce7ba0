// An export that fails fills its `err`, and returns false. So each of these returns false.
#pragma once

#include "wit.h"

// `kind` is such as TYPES_ERROR_KIND_INVALID, and not TYPES_ERROR_KIND_OTHER, which needs a code.
bool berth_fail(types_error_t *err, uint8_t kind, const char *format, ...) __attribute__((format(printf, 3, 4)));

// Adds how to put it right to an error.
bool berth_help(types_error_t *err, const char *help);

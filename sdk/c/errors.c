#include "errors.h"

#include <assert.h>
#include <stdlib.h>

#include "text.h"
#include "values.h"

bool berth_fail(types_error_t *err, uint8_t kind, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    *err = (types_error_t){.kind.tag = kind, .message = berth_string(berth_vformat(format, arguments))};
    va_end(arguments);
    return false;
}

bool berth_help(types_error_t *err, const char *help) {
    err->help = (wit_option_string_t){true, berth_string(help)};
    return false;
}

// Replaces the C library's handler of `assert`, since the host quotes the last error in the log as a trap's cause.
_Noreturn void __assert_fail(const char *condition, const char *file, int line, const char *function) {
    berth_log(LOG_LEVEL_ERROR, "%s:%d: in %s: the assertion `%s` failed", file, line, function, condition);
    abort();
}

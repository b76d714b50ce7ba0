#include "values.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "errors.h"
#include "text.h"

// A plugin never exits, so what is left in a full buffer would never be written.
__attribute__((constructor)) static void flush_each_line(void) {
    setvbuf(stdout, NULL, _IOLBF, BUFSIZ);
}

wit_string_t berth_string(const char *text) {
    return (wit_string_t){(uint8_t *)berth_format("%s", text), strlen(text)};
}

wit_list_u8_t berth_bytes(const char *text) {
    wit_string_t copy = berth_string(text);
    return (wit_list_u8_t){copy.ptr, copy.len};
}

wit_string_t *berth_arg(const char *text) {
    wit_string_t *copy = berth_alloc(1, sizeof *copy);
    *copy = berth_string(text);
    return copy;
}

#ifdef BERTH_OPERATION
wit_list_string_t *berth_strings(const char *const *texts) {
    wit_list_string_t *list = berth_alloc(1, sizeof *list);
    for (; *texts; texts++) {
        *BERTH_PUSH(*list) = berth_string(*texts);
    }
    return list;
}
#endif

char *berth_c_string(wit_string_t text) {
    static const char REPLACEMENT[] = "\xef\xbf\xbd";
    berth_buffer copy = {0};
    berth_append(&copy, "", 0);
    for (size_t at = 0; at < text.len; at++) {
        if (text.ptr[at] == '\0') {
            berth_append(&copy, REPLACEMENT, strlen(REPLACEMENT));
        } else {
            berth_append(&copy, &text.ptr[at], 1);
        }
    }
    return copy.bytes;
}

const berth_json *berth_setting(const char *name) {
    wit_string_t json;
    return settings_get(berth_arg(name), &json) ? berth_json_parse(json.ptr, json.len) : NULL;
}

bool berth_secret(const char *name, const char **value, types_error_t *err) {
    wit_option_string_t secret;
    if (!secrets_get(berth_arg(name), &secret, err)) {
        return false;
    }
    if (!secret.is_some) {
        berth_fail(err, TYPES_ERROR_KIND_UNAUTHORIZED, "the secret `%s` is not set", name);
        return berth_help(err, berth_format("run `berth secret set %s`", name));
    }
    *value = berth_c_string(secret.val);
    return true;
}

void berth_log(log_level_t level, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *message = berth_vformat(format, arguments);
    va_end(arguments);
    log_write(level, &(wit_string_t){(uint8_t *)message, strlen(message)});
    free(message);
}

#include "http.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "errors.h"
#include "text.h"
#include "values.h"

#define MAX_COMPLAINT_BYTES 300

http_request_t berth_request(const char *method, const char *url) {
    return (http_request_t){.method = berth_string(method), .url = berth_string(url)};
}

void berth_add_header(http_request_t *request, const char *name, const char *value) {
    *BERTH_PUSH(request->headers) = (wit_tuple2_string_string_t){berth_string(name), berth_string(value)};
}

void berth_set_json(http_request_t *request, const char *json) {
    berth_add_header(request, "content-type", "application/json");
    request->body = berth_bytes(json);
}

const char *berth_header(const http_response_t *response, const char *name) {
    for (size_t place = 0; place < response->headers.len; place++) {
        wit_tuple2_string_string_t header = response->headers.ptr[place];
        if (header.f0.len == strlen(name) && memcmp(header.f0.ptr, name, header.f0.len) == 0) {
            return berth_c_string(header.f1);
        }
    }
    return NULL;
}

bool berth_header_number(const http_response_t *response, const char *name, uint64_t *number) {
    const char *digits = berth_header(response, name);
    if (!digits || !*digits || digits[strspn(digits, "0123456789")] != '\0') {
        return false;
    }
    errno = 0;
    *number = strtoull(digits, NULL, 10);
    return errno == 0;
}

const berth_json *berth_response_json(const http_response_t *response) {
    return berth_json_parse(response->body.ptr, response->body.len);
}

static uint8_t error_kind(uint16_t status) {
    switch (status) {
    case 401:
    case 403:
        return TYPES_ERROR_KIND_UNAUTHORIZED;
    case 402:
        return TYPES_ERROR_KIND_NO_FUNDS;
    case 404:
    case 410:
        return TYPES_ERROR_KIND_NOT_FOUND;
    case 429:
        return TYPES_ERROR_KIND_RATE_LIMITED;
    default:
        return status == 408 || status >= 500 ? TYPES_ERROR_KIND_UNAVAILABLE : TYPES_ERROR_KIND_INVALID;
    }
}

// The message of a JSON error, or a body of plain text. A page or a signed URL is not worth quoting.
static const char *complaint(const http_response_t *response) {
    const berth_json *json = berth_response_json(response);
    if (json) {
        const char *text = berth_json_text(berth_json_get(json, "error"));
        text = text ? text : berth_json_text(berth_json_get(json, "message"));
        text = text ? text : berth_json_text(berth_json_get(json, "detail"));
        return text && strchr(text, '?') ? NULL : text;
    }
    if (!berth_is_utf8(response->body.ptr, response->body.len)) {
        return NULL;
    }
    const char *text = berth_c_string((wit_string_t){response->body.ptr, response->body.len});
    return strpbrk(text, "<?") ? NULL : text;
}

// The length of the part of a complaint that is quoted: its first line, cut between characters.
static int quoted_length(const char *text) {
    size_t length = strcspn(text, "\r\n");
    length = length < MAX_COMPLAINT_BYTES ? length : MAX_COMPLAINT_BYTES;
    while (!berth_is_utf8(text, length)) {
        length--;
    }
    return (int)length;
}

// A URL's scheme and host. Its login, path and query may all be secrets.
static const char *origin(wit_string_t url) {
    const char *text = berth_c_string(url);
    const char *host = strstr(text, "://");
    if (!host) {
        return "the server";
    }
    host += strlen("://");
    int scheme_length = (int)(host - text);
    const char *end = host + strcspn(host, "/?#");
    for (const char *at = host; at < end; at++) {
        host = *at == '@' ? at + 1 : host;
    }
    return berth_format("%.*s%.*s", scheme_length, text, (int)(end - host), host);
}

bool berth_ok(const http_response_t *response, types_error_t *err) {
    if (response->status >= 200 && response->status < 300) {
        return true;
    }
    uint8_t kind = error_kind(response->status);
    const char *said = complaint(response);
    said = said && *said ? berth_format(": %.*s", quoted_length(said), said) : "";
    berth_fail(err, kind, "%s answered %d%s", origin(response->url), response->status, said);
    uint64_t seconds;
    bool can_wait = kind == TYPES_ERROR_KIND_RATE_LIMITED || kind == TYPES_ERROR_KIND_UNAVAILABLE;
    if (can_wait && berth_header_number(response, "retry-after", &seconds)) {
        err->retry_after_ms = (wit_option_u64_t){true, seconds < UINT64_MAX / 1000 ? seconds * 1000 : UINT64_MAX};
    }
    return false;
}

bool berth_fetch(http_request_t *request, http_response_t *response, types_error_t *err) {
    return http_send(request, response, err) && berth_ok(response, err);
}

static char *encode(const char *text, const char *kept) {
    char *encoded = berth_alloc(strlen(text) + 1, 3);
    for (char *end = encoded; *text; text++) {
        unsigned char byte = (unsigned char)*text;
        end += snprintf(end, sizeof "%00", isalnum(byte) || strchr(kept, byte) ? "%c" : "%%%02X", byte);
    }
    return encoded;
}

char *berth_encode(const char *text) {
    return encode(text, "-._~");
}

char *berth_encode_path(const char *path) {
    return encode(path, "-._~/");
}

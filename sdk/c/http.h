// Requests for `http_send`, and what their replies mean.
#pragma once

#include "json.h"
#include "wit.h"

// A request with no headers and no body.
http_request_t berth_request(const char *method, const char *url);
void berth_add_header(http_request_t *request, const char *name, const char *value);
// Sets the body, and its type.
void berth_set_json(http_request_t *request, const char *json);

// Sends a request, and fails unless the status is 2xx.
bool berth_fetch(http_request_t *request, http_response_t *response, types_error_t *err);

// True if the status is 2xx. Otherwise it fails with the error that the status stands for, with its wait from
// `Retry-After`, and with what the server said.
bool berth_ok(const http_response_t *response, types_error_t *err);

// The first header of this name, in lower case, or NULL.
const char *berth_header(const http_response_t *response, const char *name);
// False unless there is such a header, and it is a whole number.
bool berth_header_number(const http_response_t *response, const char *name, uint64_t *number);

// The body, or NULL if it is not JSON.
const berth_json *berth_response_json(const http_response_t *response);

// Percent-encodes a query's value, or one part of a path.
char *berth_encode(const char *text);
// The same, but it keeps the slashes.
char *berth_encode_path(const char *path);

// A strict reader of JSON. Each accessor takes NULL, so that calls can be chained and checked once.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define BERTH_JSON_MAX_DEPTH 128

typedef enum { BERTH_NULL, BERTH_BOOLEAN, BERTH_NUMBER, BERTH_TEXT, BERTH_LIST, BERTH_OBJECT } berth_json_type;

typedef struct berth_json {
    berth_json_type type;
    bool boolean;
    double number;
    // A NUL follows these bytes, and more may be among them.
    const char *text;
    size_t length;
    // The first item of a list, or the first member of an object.
    const struct berth_json *first;
    const struct berth_json *next;
    // The name of a member.
    const char *key;
    size_t key_length;
} berth_json;

// NULL unless the bytes are one JSON value in UTF-8, nested no deeper than BERTH_JSON_MAX_DEPTH.
const berth_json *berth_json_parse(const void *bytes, size_t length);

bool berth_json_is(const berth_json *value, berth_json_type type);

// The last member of an object that has this name, or NULL.
const berth_json *berth_json_get(const berth_json *object, const char *key);

// NULL unless the value is text. Text that holds a NUL counts as none, since C would see only its start.
const char *berth_json_text(const berth_json *value);

// Runs a statement for each item of a list or member of an object.
#define BERTH_JSON_EACH(item, parent) for (const berth_json *item = berth_json_first(parent); item; item = item->next)
const berth_json *berth_json_first(const berth_json *parent);

// Writes UTF-8 as a JSON string, with its quotes.
char *berth_json_quote(const char *text);
char *berth_json_quote_bytes(const void *bytes, size_t length);

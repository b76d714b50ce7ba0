// Memory and C strings. All that these return comes from malloc, and they trap when there is no memory left.
#pragma once

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>

// Text that grows. It starts as `{0}`.
typedef struct {
    char *bytes;
    size_t length;
    size_t capacity;
} berth_buffer;

// Room for `count` items of `size` bytes, filled with zeros.
void *berth_alloc(size_t count, size_t size);

// Gives a list of the bindings one more item, filled with zeros, and points at that. It moves the earlier items.
#define BERTH_PUSH(list)                                                                                               \
    ((list).ptr = berth_grow((list).ptr, (list).len, sizeof *(list).ptr), &(list).ptr[(list).len++])
void *berth_grow(void *items, size_t count, size_t size);

// Adds bytes to the buffer, and keeps a NUL after them.
void berth_append(berth_buffer *buffer, const void *bytes, size_t length);

// As sprintf. Text that goes to the host must be UTF-8, so never cut it with a precision.
char *berth_format(const char *format, ...) __attribute__((format(printf, 1, 2)));
char *berth_vformat(const char *format, va_list arguments) __attribute__((format(printf, 1, 0)));

bool berth_starts_with(const char *text, const char *prefix);
bool berth_is_utf8(const void *bytes, size_t length);

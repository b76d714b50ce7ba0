#include "text.h"

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void *or_trap(void *memory) {
    if (!memory) {
        fputs("out of memory\n", stderr);
        abort();
    }
    return memory;
}

void *berth_alloc(size_t count, size_t size) {
    return or_trap(calloc(count ? count : 1, size));
}

void *berth_grow(void *items, size_t count, size_t size) {
    // The pointer of an empty list from the host is not from malloc.
    char *grown = or_trap(count < SIZE_MAX / size ? realloc(count ? items : NULL, (count + 1) * size) : NULL);
    memset(grown + count * size, 0, size);
    return grown;
}

void berth_append(berth_buffer *buffer, const void *bytes, size_t length) {
    if (length >= buffer->capacity - buffer->length) {
        bool fits = length < SIZE_MAX / 2 - buffer->length;
        buffer->capacity = (buffer->length + length + 1) * 2;
        buffer->bytes = or_trap(fits ? realloc(buffer->bytes, buffer->capacity) : NULL);
    }
    if (length > 0) {
        memcpy(buffer->bytes + buffer->length, bytes, length);
    }
    buffer->length += length;
    buffer->bytes[buffer->length] = '\0';
}

char *berth_vformat(const char *format, va_list arguments) {
    va_list copy;
    va_copy(copy, arguments);
    int length = vsnprintf(NULL, 0, format, copy);
    va_end(copy);
    size_t size = length < 0 ? 1 : (size_t)length + 1;
    char *text = berth_alloc(size, 1);
    vsnprintf(text, size, format, arguments);
    return text;
}

char *berth_format(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *text = berth_vformat(format, arguments);
    va_end(arguments);
    return text;
}

bool berth_starts_with(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

bool berth_is_utf8(const void *bytes, size_t length) {
    // The least code point that may be written with so many bytes after the first.
    static const uint32_t LEAST[] = {0, 0x80, 0x800, 0x10000};
    const unsigned char *text = bytes;
    for (size_t at = 0; at < length;) {
        unsigned char first = text[at++];
        if (first < 0x80) {
            continue;
        }
        size_t more = first >= 0xf0 ? 3 : first >= 0xe0 ? 2 : 1;
        if (first < 0xc0 || first > 0xf4 || more > length - at) {
            return false;
        }
        uint32_t point = first & (0x3f >> more);
        for (size_t end = at + more; at < end; at++) {
            if ((text[at] & 0xc0) != 0x80) {
                return false;
            }
            point = point << 6 | (text[at] & 0x3f);
        }
        if (point < LEAST[more] || point > 0x10ffff || (point >= 0xd800 && point <= 0xdfff)) {
            return false;
        }
    }
    return true;
}

#include "json.h"

#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "text.h"

typedef struct {
    const unsigned char *at;
    const unsigned char *end;
} cursor;

// Moves past the next byte if it is one of `choices`.
static bool take(cursor *input, const char *choices) {
    bool found = input->at < input->end && *input->at != '\0' && strchr(choices, *input->at);
    input->at += found;
    return found;
}

static bool take_many(cursor *input, const char *choices) {
    bool found = false;
    while (take(input, choices)) {
        found = true;
    }
    return found;
}

static bool take_word(cursor *input, const char *word) {
    size_t length = strlen(word);
    bool found = (size_t)(input->end - input->at) >= length && memcmp(input->at, word, length) == 0;
    input->at += found ? length : 0;
    return found;
}

static void skip_space(cursor *input) {
    take_many(input, " \t\r\n");
}

static bool read_number(cursor *input, double *number) {
    static const char DIGITS[] = "0123456789";
    const unsigned char *start = input->at;
    take(input, "-");
    if (!take(input, "0") && !take_many(input, DIGITS)) {
        return false;
    }
    if (take(input, ".") && !take_many(input, DIGITS)) {
        return false;
    }
    if (take(input, "eE")) {
        take(input, "+-");
        if (!take_many(input, DIGITS)) {
            return false;
        }
    }
    berth_buffer digits = {0};
    berth_append(&digits, start, (size_t)(input->at - start));
    *number = strtod(digits.bytes, NULL);
    free(digits.bytes);
    return isfinite(*number);
}

// Reads the four hex digits that follow `\u`.
static bool read_code_unit(cursor *input, uint32_t *unit) {
    char digits[5] = {0};
    for (int place = 0; place < 4; place++) {
        if (!take(input, "0123456789abcdefABCDEF")) {
            return false;
        }
        digits[place] = (char)input->at[-1];
    }
    *unit = (uint32_t)strtoul(digits, NULL, 16);
    return true;
}

// Reads one code unit of UTF-16, or a pair of surrogates.
static bool read_code_point(cursor *input, uint32_t *point) {
    if (!read_code_unit(input, point)) {
        return false;
    }
    if (*point < 0xd800 || *point > 0xdfff) {
        return true;
    }
    uint32_t low;
    if (*point > 0xdbff || !take_word(input, "\\u") || !read_code_unit(input, &low) || low < 0xdc00 || low > 0xdfff) {
        return false;
    }
    *point = 0x10000 + ((*point - 0xd800) << 10) + (low - 0xdc00);
    return true;
}

static void append_utf8(berth_buffer *text, uint32_t point) {
    static const unsigned char FIRST[] = {0x00, 0xc0, 0xe0, 0xf0};
    size_t more = point >= 0x10000 ? 3 : point >= 0x800 ? 2 : point >= 0x80 ? 1 : 0;
    unsigned char bytes[4];
    for (size_t place = more; place > 0; place--) {
        bytes[place] = 0x80 | (point & 0x3f);
        point >>= 6;
    }
    bytes[0] = FIRST[more] | (unsigned char)point;
    berth_append(text, bytes, more + 1);
}

static bool read_escape(cursor *input, berth_buffer *text) {
    static const char WRITTEN[] = "\"\\/bfnrt";
    static const char MEANT[] = "\"\\/\b\f\n\r\t";
    if (take(input, WRITTEN)) {
        berth_append(text, &MEANT[strchr(WRITTEN, input->at[-1]) - WRITTEN], 1);
        return true;
    }
    uint32_t point;
    if (!take(input, "u") || !read_code_point(input, &point)) {
        return false;
    }
    append_utf8(text, point);
    return true;
}

// Reads what follows an opening quote.
static bool read_text(cursor *input, const char **bytes, size_t *length) {
    berth_buffer text = {0};
    do {
        const unsigned char *start = input->at;
        while (input->at < input->end && *input->at >= ' ' && *input->at != '"' && *input->at != '\\') {
            input->at++;
        }
        berth_append(&text, start, (size_t)(input->at - start));
        if (take(input, "\"")) {
            *bytes = text.bytes;
            *length = text.length;
            return true;
        }
    } while (take(input, "\\") && read_escape(input, &text));
    free(text.bytes);
    return false;
}

static bool read_key(cursor *input, berth_json *member) {
    skip_space(input);
    if (!take(input, "\"") || !read_text(input, &member->key, &member->key_length)) {
        return false;
    }
    skip_space(input);
    return take(input, ":");
}

static bool read_value(cursor *input, berth_json *value, int depth);

// Reads what follows an opening bracket or brace.
static bool read_children(cursor *input, berth_json *parent, int depth) {
    const char *closing = parent->type == BERTH_OBJECT ? "}" : "]";
    if (depth > BERTH_JSON_MAX_DEPTH) {
        return false;
    }
    skip_space(input);
    if (take(input, closing)) {
        return true;
    }
    const berth_json **link = &parent->first;
    do {
        berth_json *child = berth_alloc(1, sizeof *child);
        *link = child;
        link = &child->next;
        if ((parent->type == BERTH_OBJECT && !read_key(input, child)) || !read_value(input, child, depth)) {
            return false;
        }
        skip_space(input);
    } while (take(input, ","));
    return take(input, closing);
}

// `depth` is the number of lists and objects around the value.
static bool read_value(cursor *input, berth_json *value, int depth) {
    skip_space(input);
    if (take(input, "[{")) {
        value->type = input->at[-1] == '{' ? BERTH_OBJECT : BERTH_LIST;
        return read_children(input, value, depth + 1);
    }
    if (take(input, "\"")) {
        value->type = BERTH_TEXT;
        return read_text(input, &value->text, &value->length);
    }
    if (take_word(input, "null")) {
        value->type = BERTH_NULL;
        return true;
    }
    value->boolean = take_word(input, "true");
    if (value->boolean || take_word(input, "false")) {
        value->type = BERTH_BOOLEAN;
        return true;
    }
    value->type = BERTH_NUMBER;
    return read_number(input, &value->number);
}

const berth_json *berth_json_parse(const void *bytes, size_t length) {
    if (length == 0 || !berth_is_utf8(bytes, length)) {
        return NULL;
    }
    cursor input = {bytes, (const unsigned char *)bytes + length};
    berth_json *value = berth_alloc(1, sizeof *value);
    bool is_value = read_value(&input, value, 0);
    skip_space(&input);
    return is_value && input.at == input.end ? value : NULL;
}

bool berth_json_is(const berth_json *value, berth_json_type type) {
    return value && value->type == type;
}

const berth_json *berth_json_first(const berth_json *parent) {
    return parent ? parent->first : NULL;
}

const berth_json *berth_json_get(const berth_json *object, const char *key) {
    const berth_json *found = NULL;
    BERTH_JSON_EACH(member, object) {
        if (member->key && member->key_length == strlen(key) && strcmp(member->key, key) == 0) {
            found = member;
        }
    }
    return found;
}

const char *berth_json_text(const berth_json *value) {
    return berth_json_is(value, BERTH_TEXT) && strlen(value->text) == value->length ? value->text : NULL;
}

char *berth_json_quote_bytes(const void *bytes, size_t length) {
    berth_buffer quoted = {0};
    berth_append(&quoted, "\"", 1);
    for (size_t at = 0; at < length; at++) {
        unsigned char byte = ((const unsigned char *)bytes)[at];
        if (byte < ' ' || byte == '"' || byte == '\\') {
            char escape[sizeof "\\u0000"];
            snprintf(escape, sizeof escape, "\\u%04x", byte);
            berth_append(&quoted, escape, strlen(escape));
        } else {
            berth_append(&quoted, &byte, 1);
        }
    }
    berth_append(&quoted, "\"", 1);
    return quoted.bytes;
}

char *berth_json_quote(const char *text) {
    return berth_json_quote_bytes(text, strlen(text));
}

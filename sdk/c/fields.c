#include "fields.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "errors.h"
#include "text.h"
#include "values.h"

struct berth_reader {
    struct {
        const char **ptr;
        size_t len;
    } unresolved;
    struct {
        types_problem_t *ptr;
        size_t len;
    } problems;
};

static const char *const TYPE_NAMES[] = {
    [BERTH_NULL] = "null", [BERTH_BOOLEAN] = "true or false", [BERTH_NUMBER] = "a number",
    [BERTH_TEXT] = "text", [BERTH_LIST] = "a list",           [BERTH_OBJECT] = "an object",
};
// These keys merge values, not known until the op starts, into the object that holds them.
static const char *const MERGE_MARKERS[] = {"__spread__", "__pairs__", NULL};

void berth_problem(berth_field field, const char *message, const char *help) {
    *BERTH_PUSH(field.reader->problems) = (types_problem_t){
        .severity = TYPES_SEVERITY_ERROR,
        .at = berth_string(field.at),
        .message = berth_string(message),
        .help = {true, berth_string(help)},
    };
}

static bool is_among(const char *text, const char *const *choices) {
    for (; *choices; choices++) {
        if (strcmp(text, *choices) == 0) {
            return true;
        }
    }
    return false;
}

static const char *use_one_of(const char *const *choices) {
    const char *help = "use one of";
    for (size_t place = 0; choices[place]; place++) {
        help = berth_format("%s%s `%s`", help, place == 0 ? "" : ",", choices[place]);
    }
    return help;
}

static bool is_unresolved(berth_field field) {
    for (size_t place = 0; place < field.reader->unresolved.len; place++) {
        if (strcmp(field.at, field.reader->unresolved.ptr[place]) == 0) {
            return true;
        }
    }
    return false;
}

static berth_field child(berth_field parent, const char *key, const berth_json *value) {
    berth_buffer at = {0};
    berth_append(&at, parent.at, strlen(parent.at));
    berth_append(&at, "/", 1);
    for (; *key; key++) {
        const char *escape = *key == '~' ? "~0" : *key == '/' ? "~1" : NULL;
        berth_append(&at, escape ? escape : key, escape ? 2 : 1);
    }
    berth_field field = {parent.reader, at.bytes, NULL};
    field.value = is_unresolved(field) ? NULL : value;
    return field;
}

// Whether the field has a value of this type. The value may be a secret, so a problem names only its type.
static bool expect(berth_field field, berth_json_type type) {
    if (field.value && field.value->type != type) {
        const char *message = berth_format("expected %s, found %s", TYPE_NAMES[type], TYPE_NAMES[field.value->type]);
        berth_problem(field, message, berth_format("write %s here", TYPE_NAMES[type]));
    }
    return berth_json_is(field.value, type);
}

// As `expect`, but it reports an object of the wrong type once, however many of its keys are read.
static bool expect_object(berth_field field) {
    for (size_t place = 0; !berth_json_is(field.value, BERTH_OBJECT) && place < field.reader->problems.len; place++) {
        wit_string_t at = field.reader->problems.ptr[place].at;
        if (at.len == strlen(field.at) && memcmp(at.ptr, field.at, at.len) == 0) {
            return false;
        }
    }
    return expect(field, BERTH_OBJECT);
}

void berth_keys(berth_field object, const char *const *known) {
    if (!expect_object(object)) {
        return;
    }
    BERTH_JSON_EACH(member, object.value) {
        const char *key = berth_c_string((wit_string_t){(uint8_t *)member->key, member->key_length});
        berth_field field = child(object, key, member);
        if (!is_among(key, known) && !(is_among(key, MERGE_MARKERS) && is_unresolved(field))) {
            berth_problem(field, berth_format("unknown key `%s`", key), use_one_of(known));
        }
    }
}

berth_field berth_get(berth_field object, const char *key) {
    const berth_json *value = expect_object(object) ? berth_json_get(object.value, key) : NULL;
    return child(object, key, berth_json_is(value, BERTH_NULL) ? NULL : value);
}

berth_field berth_require(berth_field object, const char *key) {
    berth_field field = berth_get(object, key);
    bool may_come = is_unresolved(field);
    for (const char *const *marker = MERGE_MARKERS; *marker; marker++) {
        may_come = may_come || is_unresolved(child(object, *marker, NULL));
    }
    if (berth_json_is(object.value, BERTH_OBJECT) && !field.value && !may_come) {
        berth_problem(field, berth_format("`%s` is missing", key), berth_format("add `%s` here", key));
    }
    return field;
}

berth_field *berth_items(berth_field list, size_t *count) {
    struct {
        berth_field *ptr;
        size_t len;
    } items = {0};
    BERTH_JSON_EACH(item, expect(list, BERTH_LIST) ? list.value : NULL) {
        berth_field field = child(list, berth_format("%zu", items.len), item);
        *BERTH_PUSH(items) = field;
    }
    *count = items.len;
    return items.ptr;
}

const char *berth_text(berth_field field) {
    const char *text = berth_json_text(field.value);
    if (expect(field, BERTH_TEXT) && !text) {
        berth_problem(field, "the text holds a NUL character", "remove it");
    }
    return text;
}

const char *berth_choice(berth_field field, const char *const *choices) {
    const char *text = berth_text(field);
    if (text && !is_among(text, choices)) {
        berth_problem(field, berth_format("`%s` is not allowed here", text), use_one_of(choices));
        return NULL;
    }
    return text;
}

bool berth_boolean(berth_field field, bool otherwise) {
    return expect(field, BERTH_BOOLEAN) ? field.value->boolean : otherwise;
}

double berth_number(berth_field field, double otherwise) {
    return expect(field, BERTH_NUMBER) ? field.value->number : otherwise;
}

int64_t berth_whole(berth_field field, int64_t least, int64_t most, int64_t otherwise) {
    if (!expect(field, BERTH_NUMBER)) {
        return otherwise;
    }
    double number = field.value->number;
    if (fabs(number) < 0x1p53 && number == floor(number) && (int64_t)number >= least && (int64_t)number <= most) {
        return (int64_t)number;
    }
    const char *help = berth_format("use a whole number from %" PRId64 " to %" PRId64, least, most);
    berth_problem(field, berth_format("%.15g is out of range", number), help);
    return otherwise;
}

bool berth_is_sound(berth_field fields, types_error_t *err) {
    if (fields.reader->problems.len == 0) {
        return fields.reader->unresolved.len == 0 ||
               berth_fail(err, TYPES_ERROR_KIND_INVALID, "%s is not known yet", fields.reader->unresolved.ptr[0]);
    }
    types_problem_t first = fields.reader->problems.ptr[0];
    berth_fail(err, TYPES_ERROR_KIND_INVALID, "%s: %s", berth_c_string(first.at), berth_c_string(first.message));
    return berth_help(err, berth_c_string(first.help.val));
}

// A plugin of a kind that has no input does not call this.
__attribute__((unused)) static berth_field start(wit_string_t json, const wit_string_t *unresolved, size_t count) {
    berth_field root = {berth_alloc(1, sizeof *root.reader), "", berth_json_parse(json.ptr, json.len)};
    for (size_t place = 0; place < count; place++) {
        *BERTH_PUSH(root.reader->unresolved) = berth_c_string(unresolved[place]);
    }
    if (!root.value) {
        berth_problem(root, "the input is nested too deeply", "make it flatter");
    }
    return root;
}

// The handles of all kinds have the same methods, under names and types of their own.
#define DEFINE_READERS(interface, subject, input, findings)                                                            \
    berth_field interface##_##input(interface##_borrow_##subject##_t handle) {                                         \
        wit_string_t json;                                                                                             \
        interface##_list_pointer_t unresolved;                                                                         \
        interface##_method_##subject##_##input(handle, &json);                                                         \
        interface##_method_##subject##_unresolved(handle, &unresolved);                                                \
        return start(json, unresolved.ptr, unresolved.len);                                                            \
    }                                                                                                                  \
    void interface##_report(berth_field root, interface##_borrow_##findings##_t handle) {                              \
        for (size_t place = 0; place < root.reader->problems.len; place++) {                                           \
            interface##_method_##findings##_problem(handle, &root.reader->problems.ptr[place]);                        \
        }                                                                                                              \
    }

#ifdef BERTH_OPERATION
DEFINE_READERS(ops, op, args, needs)
#endif
#ifdef BERTH_RESOURCE
DEFINE_READERS(resources, spec, fields, findings)
#endif
#ifdef BERTH_HEALTH
DEFINE_READERS(probes, spec, fields, findings)
#endif
#ifdef BERTH_PUBLISHER
DEFINE_READERS(uploads, spec, fields, findings)
#endif
#ifdef BERTH_NOTIFIER
DEFINE_READERS(notifications, spec, fields, findings)
#endif

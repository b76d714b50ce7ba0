// Reads a job's input field by field, and keeps every problem with its place.
//
// A reader that meets a wrong value records why and gives nothing, so reading simply goes on. It gives nothing, and
// records nothing, for a value that is absent, null, or not known until the op starts.
#pragma once

#include "json.h"
#include "wit.h"

// A value and its place. `value` is NULL if there is nothing to read.
typedef struct {
    struct berth_reader *reader;
    // A JSON Pointer.
    const char *at;
    const berth_json *value;
} berth_field;

// Each kind has a function that starts reading, and one that hands the problems to the host in `check`.
#ifdef BERTH_OPERATION
berth_field ops_args(ops_borrow_op_t op);
void ops_report(berth_field args, ops_borrow_needs_t needs);
#endif
#ifdef BERTH_RESOURCE
berth_field resources_fields(resources_borrow_spec_t spec);
void resources_report(berth_field fields, resources_borrow_findings_t findings);
#endif
#ifdef BERTH_HEALTH
berth_field probes_fields(probes_borrow_spec_t spec);
void probes_report(berth_field fields, probes_borrow_findings_t findings);
#endif
#ifdef BERTH_PUBLISHER
berth_field uploads_fields(uploads_borrow_spec_t spec);
void uploads_report(berth_field fields, uploads_borrow_findings_t findings);
#endif
#ifdef BERTH_NOTIFIER
berth_field notifications_fields(notifications_borrow_spec_t spec);
void notifications_report(berth_field fields, notifications_borrow_findings_t findings);
#endif

// For any call but `check`: fails with the first problem so far. After true, each required value that was read is
// there.
bool berth_is_sound(berth_field fields, types_error_t *err);

// Says that the field is an object with no keys but these: `BERTH_KEYS(fields, "url", "name")`.
#define BERTH_KEYS(object, ...) berth_keys(object, (const char *[]){__VA_ARGS__, NULL})
void berth_keys(berth_field object, const char *const *known);

berth_field berth_get(berth_field object, const char *key);
// The same, but a missing key is a problem.
berth_field berth_require(berth_field object, const char *key);

// The items of a list.
berth_field *berth_items(berth_field list, size_t *count);

// Text, or NULL. A NUL in it is a problem.
const char *berth_text(berth_field field);

// The text if it is one of these, or NULL: `BERTH_CHOICE(field, "fast", "slow")`.
#define BERTH_CHOICE(field, ...) berth_choice(field, (const char *[]){__VA_ARGS__, NULL})
const char *berth_choice(berth_field field, const char *const *choices);

// These give `otherwise` where there is nothing, or something wrong.
bool berth_boolean(berth_field field, bool otherwise);
double berth_number(berth_field field, double otherwise);
// A whole number from `least` to `most`, and within the 53 bits that JSON keeps exactly.
int64_t berth_whole(berth_field field, int64_t least, int64_t most, int64_t otherwise);

// Records a problem of your own. Never quote a value that may be a secret.
void berth_problem(berth_field field, const char *message, const char *help);

// The op `plugin-name`: greets someone from a container.
#include <ctype.h>

#include "berth.h"

#define IMAGE "busybox"

void exports_manifest_describe(berth_manifest *manifest) {
    berth_describe(manifest, "plugin-name", "0.1.0", "Say here, in one line, what plugin-name is for");
    berth_provide(manifest, "operation", "plugin-name");
}

// Each reader reports what is wrong with its value, and gives NULL.
static const char *read_name(berth_field args) {
    BERTH_KEYS(args, "name");
    berth_field field = berth_require(args, "name");
    const char *name = berth_text(field);
    for (const char *rest = name; rest && *rest; rest++) {
        if (iscntrl((unsigned char)*rest)) {
            berth_problem(field, "the name has a control character", "remove it");
            return NULL;
        }
    }
    return name;
}

bool exports_operation_check(ops_borrow_op_t op, ops_borrow_needs_t needs, types_error_t *err) {
    berth_field args = ops_args(op);
    read_name(args);
    ops_report(args, needs);
    ops_method_needs_image(needs, berth_arg(""), berth_arg(IMAGE), NULL);
    return true;
}

bool exports_operation_run(ops_borrow_op_t op, ops_borrow_job_t job, int32_t *exit_code, types_error_t *err) {
    berth_field args = ops_args(op);
    const char *name = read_name(args);
    if (!berth_is_sound(args, err)) {
        return false;
    }
    ops_borrow_container_spec_t spec = ops_borrow_container_spec(ops_constructor_container_spec(berth_arg(IMAGE)));
    ops_method_container_spec_set_command(spec, BERTH_STRINGS("echo", berth_format("hello, %s", name)));
    ops_own_container_t container;
    return ops_method_job_start(job, berth_arg("main"), spec, &container, err) &&
           ops_method_container_wait(ops_borrow_container(container), exit_code, err);
}

// A health check that always passes, written to the canonical ABI with no bindings and no SDK. It stands for a language
// that has neither. Each macro makes one of the mistakes that docs/plugin-languages.md lists.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#define EXPORT(name) __attribute__((export_name(name)))
#define IMPORT(interface, name) __attribute__((import_module("berth:plugin/" interface "@0.1.0"), import_name(name)))
#define TEXT(literal) {literal, sizeof literal - 1}

typedef struct {
    const void *items;
    size_t count;
} list;

IMPORT("probes", "[resource-drop]spec") void drop_spec(int32_t handle);
IMPORT("probes", "[resource-drop]findings") void drop_findings(int32_t handle);
IMPORT("probes", "[resource-drop]port") void drop_port(int32_t handle);
IMPORT("probes", "[method]spec.fields") void spec_fields(int32_t handle, list *json);

// A `result<_, error>` that is `ok`.
static const uint64_t OK[8];

#ifndef NO_REALLOC
EXPORT("cabi_realloc") void *reallocate(void *old, size_t old_size, size_t alignment, size_t size) {
    return realloc(size > 0 && old_size > 0 ? old : NULL, size + alignment);
}
#endif

EXPORT("berth:plugin/manifest@0.1.0#describe") const void *describe(void) {
    static const struct {
        uint8_t kind;
        list other;
        list name;
    } provided = {.kind = 2, .name = TEXT("my-plugin")};
    static const list description[6] = {TEXT("my-plugin"), TEXT("0.1.0"), TEXT("Always passes"), {&provided, 1}};
    return description;
}

EXPORT("berth:plugin/health@0.1.0#check") const void *check(int32_t spec, int32_t findings) {
    drop_spec(spec);
    drop_findings(findings);
    return OK;
}

#ifndef NO_PROBE
EXPORT("berth:plugin/health@0.1.0#probe") const void *probe(int32_t spec, int32_t port) {
    list json;
    spec_fields(spec, &json);
    // This needs WASI preview 1.
    fprintf(stderr, "probing with %.*s\n", (int)json.count, (const char *)json.items);
    drop_spec(spec);
#ifndef KEEP_BORROW
    drop_port(port);
#endif
    return OK;
}
#endif

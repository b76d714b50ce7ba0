// The cloud `plugin-name`. Its API is made up: put your vendor's in its place. `wit/provider.wit` has the rules.
#include <string.h>

#include "berth.h"

#define API "https://api.cloud.example"
#define KEY "CLOUD_API_KEY"

void exports_manifest_describe(berth_manifest *manifest) {
    berth_describe(manifest, "plugin-name", "0.1.0", "Say here, in one line, what plugin-name is for");
    berth_provide(manifest, "provider", "plugin-name");
    berth_want_http(manifest, API);
    berth_want_secret(manifest, KEY);
}

static bool prepare(const char *method, const char *path, http_request_t *request, types_error_t *err) {
    const char *key;
    if (!berth_secret(KEY, &key, err)) {
        return false;
    }
    *request = berth_request(method, berth_format("%s%s", API, path));
    berth_add_header(request, "authorization", berth_format("Bearer %s", key));
    return true;
}

// Makes a request about one machine. Any status is a reply.
static bool ask_about(const machines_handle_t *machine, const char *method, const char *action, http_response_t *reply,
                      types_error_t *err) {
    const char *id = berth_c_string(machine->id);
    http_request_t request;
    return berth_is_plain_id(id, err) && prepare(method, berth_format("/machines/%s%s", id, action), &request, err) &&
           http_send(&request, reply, err);
}

// A reply of another shape must not pass for an empty one.
static bool misshapen(const char *what, types_error_t *err) {
    return berth_fail(err, TYPES_ERROR_KIND_UNAVAILABLE, "the reply has no proper %s", what);
}

// Gets the list that `/NAME` has under the key NAME.
static bool get_list(const char *name, const berth_json **list, types_error_t *err) {
    http_request_t request;
    http_response_t reply;
    if (!prepare("GET", berth_format("/%s", name), &request, err) || !berth_fetch(&request, &reply, err)) {
        return false;
    }
    *list = berth_json_get(berth_response_json(&reply), name);
    return berth_json_is(*list, BERTH_LIST) || misshapen(name, err);
}

static bool read_machine(const berth_json *machine, machines_item_t *item, types_error_t *err) {
    const char *id = berth_json_text(berth_json_get(machine, "id"));
    const char *name = berth_json_text(berth_json_get(machine, "name"));
    const char *state = berth_json_text(berth_json_get(machine, "state"));
    if (!id || !name || !state) {
        return misshapen("machine", err);
    }
    *item = berth_machine(id, name, MACHINES_STATUS_OTHER);
    if (strcmp(state, "starting") == 0) {
        item->status.tag = MACHINES_STATUS_STARTING;
    } else if (strcmp(state, "running") == 0) {
        item->status.tag = MACHINES_STATUS_RUNNING;
    } else if (strcmp(state, "stopped") == 0) {
        item->status.tag = MACHINES_STATUS_STOPPED;
    } else {
        item->status.val.other = berth_string(state);
    }
    return true;
}

bool exports_provider_offers(machines_query_t *query, exports_provider_list_offer_t *offers, types_error_t *err) {
    *offers = (exports_provider_list_offer_t){0};
    if (query->needs_engine) {
        return true;
    }
    const berth_json *list;
    if (!get_list("offers", &list, err)) {
        return false;
    }
    BERTH_JSON_EACH(offer, list) {
        const char *id = berth_json_text(berth_json_get(offer, "id"));
        const char *gpu = berth_json_text(berth_json_get(offer, "gpu"));
        const berth_json *price = berth_json_get(offer, "price");
        if (!id || !gpu || !berth_json_is(price, BERTH_NUMBER)) {
            return misshapen("offer", err);
        }
        *BERTH_PUSH(*offers) = berth_offer(query, id, gpu, price->number);
    }
    return true;
}

static const char *quoted(wit_string_t text) {
    return berth_json_quote_bytes(text.ptr, text.len);
}

bool exports_provider_create(machines_order_t *order, wit_string_t *id, types_error_t *err) {
    const char *env = "";
    for (size_t place = 0; place < order->env.len; place++) {
        wit_tuple2_string_string_t variable = order->env.ptr[place];
        env = berth_format("%s%s%s:%s", env, place == 0 ? "" : ",", quoted(variable.f0), quoted(variable.f1));
    }
    http_request_t request;
    if (!prepare("POST", "/machines", &request, err)) {
        return false;
    }
    berth_set_json(&request, berth_format("{\"name\":%s,\"offer\":%s,\"image\":%s,\"env\":{%s}}", quoted(order->mark),
                                          quoted(order->offer), quoted(order->image), env));
    http_response_t reply;
    if (!berth_fetch_unrepeatable(&request, &reply, err)) {
        return false;
    }
    const char *made = berth_json_text(berth_json_get(berth_response_json(&reply), "id"));
    if (!made) {
        return berth_fail(err, TYPES_ERROR_KIND_UNKNOWN_OUTCOME, "the reply has no `id`");
    }
    *id = berth_string(made);
    return true;
}

bool exports_provider_read(machines_handle_t *machine, machines_item_t *item, types_error_t *err) {
    http_response_t reply;
    if (!ask_about(machine, "GET", "", &reply, err)) {
        return false;
    }
    if (reply.status == 404) {
        *item = berth_machine(berth_c_string(machine->id), berth_c_string(machine->mark), MACHINES_STATUS_GONE);
        return true;
    }
    return berth_ok(&reply, err) && read_machine(berth_response_json(&reply), item, err);
}

bool exports_provider_list_page(wit_string_t *cursor, machines_page_t *page, types_error_t *err) {
    *page = (machines_page_t){0};
    const berth_json *list;
    if (!get_list("machines", &list, err)) {
        return false;
    }
    BERTH_JSON_EACH(machine, list) {
        if (!read_machine(machine, BERTH_PUSH(page->items), err)) {
            return false;
        }
    }
    return true;
}

bool exports_provider_stop(machines_handle_t *machine, types_error_t *err) {
    http_response_t reply;
    return ask_about(machine, "POST", "/stop", &reply, err) && berth_ok(&reply, err);
}

bool exports_provider_resume(machines_handle_t *machine, machines_order_t *order, wit_string_t *id,
                             types_error_t *err) {
    *id = machine->id;
    http_response_t reply;
    return ask_about(machine, "POST", "/start", &reply, err) && berth_ok(&reply, err);
}

bool exports_provider_terminate(machines_handle_t *target, types_error_t *err) {
    http_response_t reply;
    return ask_about(target, "DELETE", "", &reply, err) && (reply.status == 404 || berth_ok(&reply, err));
}

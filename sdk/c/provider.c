#include "berth.h"

#ifdef BERTH_PROVIDER

#include <string.h>

#define MAX_ID_BYTES 128

machines_offer_t berth_offer(const machines_query_t *query, const char *id, const char *gpu, double price) {
    return (machines_offer_t){
        .id = berth_string(id),
        .gpu = berth_string(gpu),
        .gpu_count = query->gpu_count,
        .price = price,
        .more = berth_string("{}"),
    };
}

machines_item_t berth_machine(const char *id, const char *mark, uint8_t status) {
    return (machines_item_t){
        .handle = {berth_string(id), berth_string(mark)},
        .kind.tag = MACHINES_ITEM_KIND_MACHINE,
        .status.tag = status,
        .more = berth_string("{}"),
    };
}

bool berth_is_plain_id(const char *id, types_error_t *err) {
    size_t plain = strspn(id, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_");
    if (plain == 0 || plain > MAX_ID_BYTES || id[plain] != '\0') {
        return berth_fail(err, TYPES_ERROR_KIND_INVALID, "%s is not an id", berth_json_quote(id));
    }
    return true;
}

bool berth_fetch_unrepeatable(http_request_t *request, http_response_t *response, types_error_t *err) {
    bool is_answered = http_send(request, response, err);
    if (is_answered && berth_ok(response, err)) {
        return true;
    }
    bool is_refused =
        is_answered ? response->status / 100 == 4 && response->status != 408 : err->kind.tag == TYPES_ERROR_KIND_DENIED;
    if (!is_refused) {
        err->kind.tag = TYPES_ERROR_KIND_UNKNOWN_OUTCOME;
        err->retry_after_ms.is_some = false;
    }
    return false;
}

#endif

// Helpers for the promises that a provider makes. wit/provider.wit has the rules.
#pragma once

#include "wit.h"

// An offer of as many GPUs as the query asks for, with no region, memory or price while stopped.
machines_offer_t berth_offer(const machines_query_t *query, const char *id, const char *gpu, double price);

// A machine with no price and no URL. `status` is such as MACHINES_STATUS_RUNNING.
machines_item_t berth_machine(const char *id, const char *mark, uint8_t status);

// Fails unless an id is fit for a path or a host name: 1 to 128 letters, digits, `-` and `_`.
bool berth_is_plain_id(const char *id, types_error_t *err);

// As `berth_fetch`, for a request that makes something. Unless it is clearly refused, a failure's outcome is unknown.
bool berth_fetch_unrepeatable(http_request_t *request, http_response_t *response, types_error_t *err);

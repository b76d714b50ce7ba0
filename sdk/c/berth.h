// The generated bindings of wit/, and helpers for them. A plugin includes only this.
//
// Every call gets a fresh instance, so nothing has to be freed. But the bindings free what an export returns, so each
// string and list in it must come from malloc, as those of these helpers do.
#pragma once

#include "wit.h"

#include "errors.h"
#include "fields.h"
#include "http.h"
#include "json.h"
#include "manifest.h"
#include "text.h"
#include "values.h"

#ifdef BERTH_PROVIDER
#include "provider.h"
#endif

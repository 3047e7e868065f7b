// A parsed JSON value.

#ifndef OUTBOUND_JSON_H
#define OUTBOUND_JSON_H

#include "abi.h"

struct ob_json {
  ob_json_type type;
  /// The value's original text, in a copy of the document.
  abi_span source;
  /// Decoded.
  ob_bytes key, string;
  const ob_json *first, *next;
};

#endif

/* From the bytes of a body to a request. */
#ifndef RUN_SERVE_REQUEST_READ_H
#define RUN_SERVE_REQUEST_READ_H

#include "run/serve/request/request.h"

/* Release it even after a failure. */
bool serve_request_read(serve_request *request, serve_endpoint endpoint, gguf_str body, serve_fault *fault);
void serve_request_release(serve_request *request);

#endif

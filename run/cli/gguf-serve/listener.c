#include "run/cli/gguf-serve/listener.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <unistd.h>

address_kind kind_of_address(const char *text) {
    struct in_addr v4;
    struct in6_addr v6;
    if (inet_pton(AF_INET, text, &v4) == 1)
        return ntohl(v4.s_addr) >> 24 == 127 ? LOOPBACK_ADDRESS : OTHER_ADDRESS;
    if (inet_pton(AF_INET6, text, &v6) == 1)
        return IN6_IS_ADDR_LOOPBACK(&v6) ? LOOPBACK_ADDRESS : OTHER_ADDRESS;
    return NO_ADDRESS;
}

typedef struct {
    char host[64], port[8];
} numeric_name;

static numeric_name name_of(const struct sockaddr *address, socklen_t size) {
    numeric_name name = { 0 };
    getnameinfo(address, size, name.host, sizeof name.host, name.port, sizeof name.port,
                NI_NUMERICHOST | NI_NUMERICSERV);
    return name;
}

static bool listen_at(listener *l, const struct addrinfo *address, const options *o, gguf_error *err) {
    numeric_name name = name_of(address->ai_addr, address->ai_addrlen);
    l->is_loopback = kind_of_address(name.host) == LOOPBACK_ADDRESS;
    if (!l->is_loopback && !o->key_file)
        return gguf_fail(err, GGUF_ERR_ARGUMENT,
                         "other machines can reach %s, so clients must have a key; add --api-key-file FILE",
                         name.host);
    struct sockaddr_storage bound;
    socklen_t size = sizeof bound;
    l->socket = socket(address->ai_family, SOCK_STREAM, 0);
    if (l->socket < 0 || setsockopt(l->socket, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)) != 0 ||
        bind(l->socket, address->ai_addr, address->ai_addrlen) != 0 || listen(l->socket, SOMAXCONN) != 0 ||
        getsockname(l->socket, (struct sockaddr *)&bound, &size) != 0)
        return gguf_fail(err, GGUF_ERR_IO, "cannot listen on port %s of %s: %s; choose another %s", name.port,
                         name.host, strerror(errno),
                         errno == EADDRINUSE || errno == EACCES ? "--port" : "--host");
    name = name_of((struct sockaddr *)&bound, size);
    bool is_v6 = address->ai_family == AF_INET6;
    snprintf(l->url, sizeof l->url, "http://%s%s%s:%s", is_v6 ? "[" : "", name.host, is_v6 ? "]" : "",
             name.port);
    return true;
}

/* Of a name's addresses it takes one of IPv4, which every client can reach. */
bool listener_open(listener *l, const options *o, gguf_error *err) {
    char port[24];
    struct addrinfo *all, *chosen;
    snprintf(port, sizeof port, "%d", (int)o->port);
    int failure = getaddrinfo(o->host, port, &(struct addrinfo){ .ai_socktype = SOCK_STREAM }, &all);
    if (failure)
        return gguf_fail(err, GGUF_ERR_ARGUMENT,
                         "--host \"%s\": %s; give an address such as 127.0.0.1, with no port", o->host,
                         gai_strerror(failure));
    for (chosen = all; chosen->ai_family != AF_INET && chosen->ai_next;) chosen = chosen->ai_next;
    bool ok = listen_at(l, chosen, o, err);
    freeaddrinfo(all);
    return ok;
}

void listener_close(const listener *l) {
    if (l->socket >= 0) close(l->socket);
}

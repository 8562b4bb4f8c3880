#include "redis/redis_tls.h"

#include <openssl/err.h>

static bool refuse_file(const char *parameter, struct error *error) {
    ERR_clear_error();
    return error_set(error, ERROR_SETUP, "--redis: its %s is not a readable PEM file of that kind",
                     parameter);
}

static bool load_files(SSL_CTX *context, const struct redis_url *url, struct error *error) {
    if (!url->authorities_file) {
        SSL_CTX_set_default_verify_paths(context);
    } else if (!SSL_CTX_load_verify_locations(context, url->authorities_file, NULL)) {
        return refuse_file("ssl_ca_certs", error);
    }
    if (url->certificate_file && !SSL_CTX_use_certificate_chain_file(context, url->certificate_file)) {
        return refuse_file("ssl_certfile", error);
    }
    const char *key_file = url->key_file ? url->key_file : url->certificate_file;
    SSL_CTX_set_default_passwd_cb_userdata(context, ""); /* or an encrypted key would ask at the terminal */
    return !key_file || SSL_CTX_use_PrivateKey_file(context, key_file, SSL_FILETYPE_PEM) ||
           refuse_file("ssl_keyfile", error);
}

static SSL_CTX *new_context(const struct redis_url *url, struct error *error) {
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());
    if (!context) {
        error_set(error, ERROR_SETUP, "--redis: OpenSSL offers no TLS; check its configuration");
        return NULL;
    }
    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    if (!load_files(context, url, error)) {
        SSL_CTX_free(context);
        return NULL;
    }
    return context;
}

bool redis_tls_read_url(struct redis_url *url, SSL_CTX **context, const char *text, struct error *error) {
    if (!redis_url_parse(url, text, error)) {
        return false;
    }
    *context = url->uses_tls ? new_context(url, error) : NULL;
    if (url->uses_tls && !*context) {
        redis_url_free(url);
        return false;
    }
    return true;
}

SSL *redis_tls_session(SSL_CTX *context, const struct redis_url *url) {
    SSL *session = SSL_new(context);
    if (!X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(session), url->host)) {
        SSL_set1_host(session, url->host);
        SSL_set_tlsext_host_name(session, url->host);
    }
    return session;
}

bool redis_tls_explain(const SSL *session, unsigned long code, struct error *error) {
    long verdict = SSL_get_verify_result(session);
    const char *reason = ERR_reason_error_string(code);
    ERR_clear_error();
    if (verdict != X509_V_OK) {
        return error_set(error, ERROR_SETUP,
                         "its certificate is refused (%s); check the host, and ssl_ca_certs",
                         X509_verify_cert_error_string(verdict));
    }
    return error_set(error, ERROR_SETUP, "TLS failed (%s)", reason ? reason : "the connection was closed");
}

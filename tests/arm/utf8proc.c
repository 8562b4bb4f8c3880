/* Error messages go through utf8proc, and those of the kernels are ASCII. */
#include <utf8proc.h>

utf8proc_ssize_t utf8proc_iterate(const utf8proc_uint8_t *str, utf8proc_ssize_t strlen,
                                  utf8proc_int32_t *codepoint_ref) {
    (void)strlen;
    *codepoint_ref = *str;
    return *str <= INT8_MAX ? 1 : UTF8PROC_ERROR_INVALIDUTF8;
}

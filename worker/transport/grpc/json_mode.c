#include "transport/grpc/json_mode.h"

#include <ctype.h>

#define HEX "[0-9a-fA-F]"

static const char GRAMMAR[] =
    "root::=object"
    "value::=object|array|string|number|(\"true\"|\"false\"|\"null\")ws"
    "object::=\"{\"ws(string\":\"wsvalue(\",\"wsstring\":\"wsvalue)*)?\"}\"ws"
    "array::=\"[\"ws(value(\",\"wsvalue)*)?\"]\"ws"
    "string::=\"\\\"\"([^\"\\\\]|\"\\\\\"([\"\\\\/bfnrt]|\"u\"" HEX HEX HEX HEX "))*\"\\\"\"ws"
    "number::=(\"-\"?([0-9]|[1-9][0-9]*))(\".\"[0-9]+)?([eE][-+]?[0-9]+)?ws"
    "ws::=([\\t\\n]ws)?";

bool json_mode_is_grammar(const char *text, size_t length) {
    const char *expected = GRAMMAR;
    bool in_comment = false;
    for (size_t i = 0; i < length; i++) {
        in_comment = text[i] == '#' || (in_comment && text[i] != '\n');
        if (!in_comment && !isspace((unsigned char)text[i]) && (!*expected || text[i] != *expected++)) {
            return false;
        }
    }
    return !*expected;
}

/* Where validators differ, these take what the strict ones do: no year 0, leap second or quoted mailbox. */
#include "grammar/schema/string_format.h"

#include <string.h>

#include "base/memory.h"

#define HEX "[0-9a-fA-F]"

#define YEAR "([1-9]\\d{3}|0[1-9]\\d\\d|00[1-9]\\d|000[1-9])"
#define FOURTH "(0[48]|[2468][048]|[13579][26])"
#define MONTH_AND_DAY "((0[1-9]|1[0-2])-(0[1-9]|1\\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
#define DATE "(" YEAR "-" MONTH_AND_DAY "|(\\d\\d" FOURTH "|" FOURTH "00)-02-29)"
#define CLOCK "([01]\\d|2[0-3]):[0-5]\\d"
#define TIME CLOCK ":[0-5]\\d(\\.\\d{1,9})?(Z|[-+]" CLOCK ")"

#define COUNT "\\d{1,6}"
#define SECONDS COUNT "(\\.\\d{1,6})?S"
#define MINUTES "(" COUNT "M(" SECONDS ")?|" SECONDS ")"
#define MONTHS "(" COUNT "M(" COUNT "D)?|" COUNT "D)"
#define HOURS "T(" COUNT "H" MINUTES "?|" MINUTES ")"
#define DAYS "(" COUNT "Y" MONTHS "?|" MONTHS ")"
#define DURATION "P(" DAYS "(" HOURS ")?|" HOURS "|" COUNT "W)"

#define OCTET "(25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)"
#define IPV4 OCTET "(\\." OCTET "){3}"
#define GROUP HEX "{1,4}"
#define LAST_TWO "(" GROUP ":" GROUP "|" IPV4 ")"
#define UP_TO(more) "(" GROUP "(:" GROUP "){0," #more "})?::"
#define THEN(count) "(" GROUP ":){" #count "}" LAST_TWO
#define IPV6                                                                                                 \
    "(" THEN(6) "|::" THEN(5) "|" UP_TO(0) THEN(4) "|" UP_TO(1) THEN(3) "|" UP_TO(2) THEN(2) "|" UP_TO(3)    \
        THEN(1) "|" UP_TO(4) LAST_TWO "|" UP_TO(5) GROUP "|" UP_TO(6) ")"
#define NETWORK4 IPV4 "/(3[0-2]|[12]?\\d)"
#define NETWORK6 IPV6 "/(12[0-8]|1[01]\\d|[1-9]?\\d)"

/* Two hyphens there mark Punycode, which we cannot check. */
#define NO_PUNYCODE "(?!(.*\\.)?[^.]{2}--)"
#define LABEL "[a-zA-Z0-9]([-a-zA-Z0-9]{0,61}[a-zA-Z0-9])?"
#define HOSTNAME NO_PUNYCODE LABEL "(\\." LABEL ")*"
#define ATOM "[-a-zA-Z0-9!#$%&'*+/=?^_`{|}~]+"
#define EMAIL ATOM "(\\." ATOM ")*@(" LABEL "\\.)+[a-zA-Z]([-a-zA-Z0-9]{0,61}[a-zA-Z])"

#define URI_CHARACTER(others) "([-a-zA-Z0-9._~!$&'()*+,;=" others "]|%" HEX HEX ")"
#define AUTHORITY "(" URI_CHARACTER(":") "*@)?(\\[" IPV6 "\\]|" URI_CHARACTER("") "+)(:\\d{1,5})?"
#define PATH "(/" URI_CHARACTER(":@") "*)*"
#define SEGMENT URI_CHARACTER(":@") "+"
#define QUERY "(\\?" URI_CHARACTER(":@/?") "*)?(#" URI_CHARACTER(":@/?") "*)?"
#define URI "[a-zA-Z][-a-zA-Z0-9+.]*:(//" AUTHORITY PATH "|(///|/)?" SEGMENT PATH ")" QUERY
#define RELATIVE_URI "(//" AUTHORITY PATH "|/(" SEGMENT PATH ")?|" URI_CHARACTER("@") "+" PATH ")?" QUERY
#define VARIABLE "\\w+(\\.\\w+)*(\\*|:[1-9]\\d{0,3})?"
#define URI_TEMPLATE                                                                                         \
    "([-\\w.~!$&()*+,;=:@/?#\\[\\]]|%" HEX HEX "|\\{[+#./;?&]?" VARIABLE "(," VARIABLE ")*\\})*"

/* A part of what JavaScript and Python both compile, with groups up to three deep. */
#define ESCAPE "\\\\[dDwWsSnrt^$\\\\.*+?()\\[\\]{}|/]"
#define CLASS_MEMBER "(a-[a-z]|A-[A-Z]|0-\\d|1-[1-9]|[^-\\\\\\[\\]^]|\\\\-|" ESCAPE ")"
#define CLASS "\\[\\^?(-|-?" CLASS_MEMBER "+-?)\\]"
#define QUANTIFIER "([*+?]|\\{(\\d{1,3},?|[01],[1-9]\\d{0,2}|\\d,[1-9]\\d{1,2})\\})\\??"
#define PIECES(group) "([|^$]|\\\\b|([^\\\\^$*+?()\\[\\]{}|]|" ESCAPE "|" CLASS group ")(" QUANTIFIER ")?)*"
#define OR_GROUP(inside) "|\\((\\?:)?" inside "\\)"
#define REGEX PIECES(OR_GROUP(PIECES(OR_GROUP(PIECES(OR_GROUP(PIECES("")))))))

#define UUID(version, variant) HEX "{8}-" HEX "{4}-" version HEX "{3}-" variant HEX "{3}-" HEX "{12}"
#define BASE64(others) "([a-zA-Z0-9" others "]{4})*([a-zA-Z0-9" others "]{2}(==|[a-zA-Z0-9" others "]=))?"
#define POINTER "(/([^/~]|~[01])*)*"

static const struct string_format FORMATS[] = {
    {"date", DATE},
    {"time", TIME},
    {"date-time", DATE "T" TIME},
    {"duration", DURATION},
    {"email", EMAIL, 254},
    {"idn-email", EMAIL, 254},
    {"hostname", HOSTNAME, 253},
    {"idn-hostname", HOSTNAME, 253},
    {"ipv4", IPV4},
    {"ipv6", IPV6},
    {"ipvanyaddress", IPV4 "|" IPV6},
    {"ipv4interface", NETWORK4},
    {"ipv6interface", NETWORK6},
    {"uri", URI},
    {"url", URI},
    {"uri-reference", URI "|" RELATIVE_URI},
    {"iri", URI},
    {"iri-reference", URI "|" RELATIVE_URI},
    {"uri-template", URI_TEMPLATE},
    {"regex", REGEX},
    {"uuid", UUID(HEX, HEX)},
    {"uuid1", UUID("1", "[89abAB]")},
    {"uuid3", UUID("3", "[89abAB]")},
    {"uuid4", UUID("4", "[89abAB]")},
    {"uuid5", UUID("5", "[89abAB]")},
    {"uuid6", UUID("6", "[89abAB]")},
    {"uuid7", UUID("7", "[89abAB]")},
    {"uuid8", UUID("8", "[89abAB]")},
    {"json-pointer", POINTER},
    {"relative-json-pointer", "(0|[1-9]\\d*)(#|" POINTER ")"},
    {"base64", BASE64("+/")},
    {"byte", BASE64("+/")},
    {"base64url", BASE64("_\\-")},
};

const struct string_format *string_format_find(const char *name) {
    for (size_t i = 0; name && i < COUNT_OF(FORMATS); i++) {
        if (strcmp(FORMATS[i].name, name) == 0) {
            return &FORMATS[i];
        }
    }
    return NULL;
}

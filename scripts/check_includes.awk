# Refuses an include that make/layers.txt does not allow. The arguments are that file, and then every source.

# The row of the nearest folder above `path` that has one; "" if none has.
function layer_of(path) {
    while (sub(/\/[^\/]*$/, "", path)) {
        if (path in allowed) {
            return path
        }
    }
    return ""
}

function refuse(reason) {
    printf "%s:%d: error: %s\n", FILENAME, FNR, reason >"/dev/stderr"
    failed = 1
}

BEGIN {
    for (i = 2; i < ARGC; i++) {
        sources[ARGV[i]]
    }
    split("/common/ /worker/ /", roots)
}

FILENAME == ARGV[1] {
    if ($1 ~ /^[a-z]/) {
        row = " " $1 " "
        for (i = 2; i <= NF; i++) {
            if (!($i in allowed)) {
                refuse($i " has no row above this one")
            }
            row = row allowed[$i]
        }
        allowed[$1] = row
    }
    next
}

FNR == 1 {
    layer = layer_of(FILENAME)
    if (layer == "") {
        refuse("its folder has no row in " ARGV[1])
    }
}

# Generated headers are not among the sources.
/^#include "/ && !/\.pb-c\.h"/ && layer != "" {
    split($0, quoted, "\"")
    header = ""
    for (i in roots) {
        if (substr(roots[i] quoted[2], 2) in sources) {
            header = substr(roots[i] quoted[2], 2)
        }
    }
    if (header == "") {
        refuse(quoted[2] " is no header of the product, as named from the top, common/ or worker/")
    } else if (!index(allowed[layer], " " layer_of(header) " ")) {
        refuse(layer " may not include " header "; see " ARGV[1])
    }
}

END {
    exit failed
}

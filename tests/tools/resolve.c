/* resolve MODEL [--revision NAME] [--download-dir FOLDER] [--offline] [--check]: prints the checkpoint's
 * path. */
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/log.h"
#include "hub/hub.h"
#include "model/check.h"

static const struct option OPTIONS[] = {
    {"revision", required_argument, NULL, 'r'},
    {"download-dir", required_argument, NULL, 'd'},
    {"offline", no_argument, NULL, 'o'},
    {"check", no_argument, NULL, 'c'},
    {NULL},
};

int main(int argc, char **argv) {
    struct hub_request request = {0};
    int option = 0;
    while ((option = getopt_long(argc, argv, "", OPTIONS, NULL)) != -1) {
        switch (option) {
        case 'r':
            request.revision = optarg;
            break;
        case 'd':
            request.download_dir = optarg;
            break;
        case 'c':
            request.check = model_check;
            break;
        case 'o':
            request.offline = true;
            break;
        default:
            return 2;
        }
    }
    if (optind != argc - 1) {
        return 2;
    }
    request.model = argv[optind];
    struct error error;
    struct checkpoint_source *source = hub_resolve(&request, &error);
    if (!source) {
        log_error("%s", error.message);
        return 1;
    }
    puts(source->path);
    source->ops->close(source);
    return 0;
}

/* resolve MODEL [--revision NAME] [--download-dir FOLDER] [--offline]: prints the checkpoint's folder. */
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/log.h"
#include "hub/hub.h"
#include "model/config.h"

static const struct option OPTIONS[] = {
    {"revision", required_argument, NULL, 'r'},
    {"download-dir", required_argument, NULL, 'd'},
    {"offline", no_argument, NULL, 'o'},
    {NULL},
};

int main(int argc, char **argv) {
    struct hub_request request = {.check_config = model_config_check};
    int option = 0;
    while ((option = getopt_long(argc, argv, "", OPTIONS, NULL)) != -1) {
        switch (option) {
        case 'r':
            request.revision = optarg;
            break;
        case 'd':
            request.download_dir = optarg;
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

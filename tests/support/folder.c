#include "tests/support/folder.h"

#include <ftw.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/memory.h"
#include "tests/support/job_text.h"

static void require(bool done, const char *path) {
    if (!done) {
        perror(path);
        abort();
    }
}

char *folder_new(void) {
    char *directory = memory_format("%s/sluice-test-XXXXXX", P_tmpdir);
    require(mkdtemp(directory), directory);
    return directory;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place) {
    (void)status;
    (void)type;
    (void)place;
    return remove(path);
}

void folder_remove(char *directory) {
    require(nftw(directory, remove_entry, 8, FTW_DEPTH | FTW_PHYS) == 0, directory);
    free(directory);
}

int folder_set_up(void **state) {
    *state = folder_new();
    return 0;
}

int folder_tear_down(void **state) {
    folder_remove(*state);
    return 0;
}

void folder_put(const char *directory, const char *name, const void *data, size_t size) {
    char *path = memory_format("%s/%s", directory, name);
    for (char *slash = path + strlen(directory); (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
    FILE *file = fopen(path, "wbe");
    require(file && fwrite(data, 1, size, file) == size && fclose(file) == 0, path);
    free(path);
}

void folder_put_text(const char *directory, const char *name, const char *text) {
    folder_put(directory, name, text, strlen(text));
}

void folder_put_json(const char *directory, const char *name, const char *json) {
    char *text = job_text(json);
    folder_put_text(directory, name, text);
    free(text);
}

void folder_update_json(const char *directory, const char *name, const char *changes) {
    char *path = memory_format("%s/%s", directory, name);
    struct error error;
    json_t *root = file_read_json(path, &error);
    require(json_object_update_new(root, json_loads(changes, 0, NULL)) == 0, changes);
    require(json_dump_file(root, path, JSON_INDENT(1)) == 0, path);
    json_decref(root);
    free(path);
}

#include "base/mapped_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/file.h"

static bool map_descriptor(struct mapped_file *file, int descriptor, struct error *error) {
    if (fstat(descriptor, &file->status) != 0 || !S_ISREG(file->status.st_mode)) {
        return error_set(error, ERROR_SETUP, "it is not a regular file");
    }
    if (file->status.st_size == 0) {
        return error_set(error, ERROR_SETUP, "it is truncated, at 0 bytes" FETCH_AGAIN);
    }
    void *mapping = mmap(NULL, file->status.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (mapping == MAP_FAILED) {
        return error_set(error, ERROR_SETUP, "cannot map it: %s", strerror(errno));
    }
    file->bytes = (struct byte_range){mapping, file->status.st_size};
    return true;
}

bool mapped_file_open(struct mapped_file *file, char *path, struct error *error) {
    *file = (struct mapped_file){path};
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0) {
        return error_set(error, ERROR_SETUP, "%s" FETCH_AGAIN, strerror(errno));
    }
    bool mapped = map_descriptor(file, descriptor, error);
    close(descriptor);
    return mapped && file_check_downloaded(file->bytes.data, file->bytes.size, error);
}

bool mapped_file_of_start(struct mapped_file *file, char *path, struct byte_range start, size_t size,
                          struct error *error) {
    *file = (struct mapped_file){path};
    void *mapping = mmap(NULL, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    size_t known = start.size < size ? start.size : size;
    file->bytes = (struct byte_range){mapping == MAP_FAILED ? NULL : mapping, size};
    if (!file->bytes.data || mprotect(mapping, known, PROT_READ | PROT_WRITE) != 0) {
        return error_set(error, ERROR_SETUP, "cannot map it: %s", strerror(errno));
    }
    memcpy(mapping, start.data, known);
    return true;
}

void mapped_file_close(struct mapped_file *file) {
    if (file->bytes.data) {
        munmap((void *)file->bytes.data, file->bytes.size);
    }
    free(file->path);
}

bool mapped_file_was_written_to(const struct mapped_file *file) {
    const struct stat *then = &file->status;
    struct stat now;
    bool is_same_file =
        stat(file->path, &now) == 0 && now.st_dev == then->st_dev && now.st_ino == then->st_ino;
    return is_same_file && (now.st_size != then->st_size || now.st_mtim.tv_sec != then->st_mtim.tv_sec ||
                            now.st_mtim.tv_nsec != then->st_mtim.tv_nsec);
}

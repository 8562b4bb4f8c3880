#include "producer-tools/batch/decompressor.h"

#include <endian.h>
#include <stdint.h>
#include <zlib.h>
#include <zstd.h>
#include <zstd_errors.h>

#include "base/memory.h"

enum {
    CHUNK_BYTES = 64 << 10,
    GZIP_MAGIC = 0x8B1F,
    GZIP_WINDOW_BITS = MAX_WBITS + 16, /* zlib's way to ask for a gzip header */
};

struct decompressor {
    FILE *original;
    ZSTD_DStream *zstd; /* NULL for gzip */
    z_stream gzip;
    bool is_between_archives;
    struct error fault;
    size_t position; /* in `chunk` */
    size_t length;
    unsigned char chunk[CHUNK_BYTES];
};

static const char *format_name(const struct decompressor *self) {
    return self->zstd ? "zstd" : "gzip";
}

static void note_damage(struct decompressor *self, const char *cause) {
    error_set(&self->fault, ERROR_SETUP, "its %s data is corrupt (%s)", format_name(self), cause);
}

/* Each takes some of the chunk, and returns how many bytes it has written. */
static size_t step_gzip(struct decompressor *self, char *out, size_t size) {
    if (self->is_between_archives && self->chunk[self->position] == 0) { /* padding, which gzip allows */
        self->position++;
        return 0;
    }
    z_stream *gzip = &self->gzip;
    gzip->next_in = self->chunk + self->position;
    gzip->avail_in = self->length - self->position;
    gzip->next_out = (unsigned char *)out;
    gzip->avail_out = size;
    int result = inflate(gzip, Z_NO_FLUSH);
    self->position = self->length - gzip->avail_in;
    self->is_between_archives = result == Z_STREAM_END;
    if (result == Z_STREAM_END) {
        inflateReset(gzip);
    } else if (result != Z_OK && result != Z_BUF_ERROR) {
        note_damage(self, gzip->msg ? gzip->msg : zError(result));
    }
    return size - gzip->avail_out;
}

static size_t step_zstd(struct decompressor *self, char *out, size_t size) {
    ZSTD_inBuffer source = {self->chunk, self->length, self->position};
    ZSTD_outBuffer target = {out, size};
    size_t result = ZSTD_decompressStream(self->zstd, &target, &source);
    self->position = source.pos;
    self->is_between_archives = result == 0;
    if (ZSTD_getErrorCode(result) == ZSTD_error_frameParameter_windowTooLarge) {
        error_set(&self->fault, ERROR_SETUP,
                  "its zstd window is larger than 128 MiB: unpack it with zstd -d --long=31");
    } else if (ZSTD_isError(result)) {
        note_damage(self, ZSTD_getErrorName(result));
    }
    return target.pos;
}

static ssize_t read_bytes(void *cookie, char *out, size_t size) {
    struct decompressor *self = cookie;
    size_t count = 0;
    while (count == 0 && !self->fault.code) {
        if (self->position == self->length) {
            self->position = 0;
            self->length = fread(self->chunk, 1, sizeof self->chunk, self->original);
        }
        if (ferror(self->original)) {
            return -1;
        }
        if (self->length == 0 && self->is_between_archives) {
            return 0;
        }
        count = (self->zstd ? step_zstd : step_gzip)(self, out, MIN(size, CHUNK_BYTES));
        if (count == 0 && self->length == 0 && !self->fault.code) {
            error_set(&self->fault, ERROR_SETUP, "its %s data is truncated: the file ends too soon",
                      format_name(self));
        }
    }
    return self->fault.code ? -1 : (ssize_t)count;
}

static int seek(void *cookie, off64_t *offset, int whence) { /* NOLINT(readability-non-const-parameter) */
    struct decompressor *self = cookie;
    if (*offset != 0 || whence != SEEK_SET) {
        return -1;
    }
    if (self->zstd) {
        ZSTD_DCtx_reset(self->zstd, ZSTD_reset_session_only);
    } else {
        inflateReset(&self->gzip);
    }
    self->is_between_archives = false;
    self->position = self->length = 0;
    return fseek(self->original, 0, SEEK_SET);
}

static int close_file(void *cookie) {
    struct decompressor *self = cookie;
    int result = fclose(self->original);
    ZSTD_freeDStream(self->zstd);
    inflateEnd(&self->gzip);
    free(self);
    return result;
}

struct decompressor *decompressor_wrap(FILE **stream) {
    uint32_t magic = 0;
    fseek(*stream, 0, SEEK_SET);
    magic = fread(&magic, 1, sizeof magic, *stream) > 0 ? le32toh(magic) : 0;
    fseek(*stream, 0, SEEK_SET);
    bool is_zstd =
        magic == ZSTD_MAGICNUMBER || (magic & ZSTD_MAGIC_SKIPPABLE_MASK) == ZSTD_MAGIC_SKIPPABLE_START;
    if (!is_zstd && (uint16_t)magic != GZIP_MAGIC) {
        return NULL;
    }
    struct decompressor *self = memory_new(1, sizeof *self);
    self->original = *stream;
    self->zstd = is_zstd ? ZSTD_createDStream() : NULL;
    *stream = fopencookie(self, "r",
                          (cookie_io_functions_t){.read = read_bytes, .seek = seek, .close = close_file});
    if (!*stream || (is_zstd ? !self->zstd : inflateInit2(&self->gzip, GZIP_WINDOW_BITS) != Z_OK)) {
        abort(); /* out of memory */
    }
    return self;
}

bool decompressor_check(const struct decompressor *decompressor, struct error *error) {
    if (decompressor->fault.code) {
        *error = decompressor->fault;
    }
    return !decompressor->fault.code;
}

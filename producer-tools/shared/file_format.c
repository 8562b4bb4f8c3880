#include "producer-tools/shared/file_format.h"

#include <string.h>

#include "base/file.h"
#include "base/memory.h"

enum {
    HEAD_BYTES = 4096
};

#define MAGIC(bytes) bytes, sizeof(bytes) - 1

static const char EXPORT[] = "export it as CSV or JSON lines";
static const char UNPACK[] = "unpack it first";
static const char RECODE[] = "save it as UTF-8";

/* The first that fits is taken. */
static const struct format {
    const char *name;
    const char *extension; /* or NULL */
    const char *remedy;
    const char *magic;
    size_t magic_length;
    size_t offset;
    const char *member; /* of a zip archive: a name that its start must have too */
} FORMATS[] = {
    {"a Parquet file", ".parquet", EXPORT, MAGIC("PAR1")},
    {"an Arrow or Feather file", ".arrow", EXPORT, MAGIC("ARROW1")},
    {"an Arrow stream", ".arrows", EXPORT, MAGIC("\xFF\xFF\xFF\xFF")},
    {"a Feather file", ".feather", EXPORT, MAGIC("FEA1")},
    {"an Avro file", ".avro", EXPORT, MAGIC("Obj\x01")},
    {"an ORC file", ".orc", EXPORT, MAGIC("ORC")},
    {"an SQLite database", ".sqlite", EXPORT, MAGIC("SQLite format 3")},
    {"an HDF5 file", ".h5", EXPORT, MAGIC("\x89HDF")},
    {"a NumPy array", ".npy", EXPORT, MAGIC("\x93NUMPY")},
    {"a Python pickle", ".pkl", EXPORT, MAGIC("\x80\x04")},
    {"a Python pickle", ".pickle", EXPORT, MAGIC("\x80\x05")},
    {"a PDF file", ".pdf", EXPORT, MAGIC("%PDF-")},
    {"an Excel workbook (xls)", ".xls", EXPORT, MAGIC("\xD0\xCF\x11\xE0")},
    {"an Excel workbook (xlsx)", ".xlsx", EXPORT, MAGIC("PK\x03\x04"), .member = "xl/"},
    {"an OpenDocument spreadsheet", ".ods", EXPORT, MAGIC("PK\x03\x04"), .member = "opendocument.spread"},
    {"a zip archive, or an xlsx workbook", ".zip", "unpack it, or export it as CSV", MAGIC("PK\x03\x04")},
    {"a tar archive", ".tar", UNPACK, MAGIC("ustar"), .offset = 257},
    {"a 7z archive", ".7z", UNPACK, MAGIC("7z\xBC\xAF")},
    {"a RAR archive", ".rar", UNPACK, MAGIC("Rar!\x1A")},
    {"a gzip file", ".gz", UNPACK, MAGIC("\x1F\x8B")},
    {"a zstd file", ".zst", UNPACK, MAGIC("\x28\xB5\x2F\xFD")},
    {"a bzip2 file", ".bz2", "unpack it with bzcat", MAGIC("BZh")},
    {"an xz file", ".xz", "unpack it with xzcat", MAGIC("\xFD\x37zXZ")},
    {"an LZ4 file", ".lz4", "unpack it with lz4cat", MAGIC("\x04\x22\x4D\x18")},
    {"a Snappy file", ".sz", UNPACK, MAGIC("sNaPpY"), .offset = 4},
    {"UTF-32", NULL, RECODE, MAGIC("\xFF\xFE\0\0")},
    {"UTF-32", NULL, RECODE, MAGIC("\0\0\xFE\xFF")},
    {"UTF-16", NULL, RECODE, MAGIC("\xFF\xFE")},
    {"UTF-16", NULL, RECODE, MAGIC("\xFE\xFF")},
};

struct head {
    char bytes[HEAD_BYTES];
    size_t length;
};

static void read_head(struct head *head, FILE *file) {
    fseek(file, 0, SEEK_SET);
    head->length = fread(head->bytes, 1, sizeof head->bytes, file);
}

static bool is_binary(const struct head *head) {
    for (size_t i = 0; i < head->length; i++) {
        unsigned char byte = head->bytes[i];
        if (byte < '\t' || byte >= 0xFE) {
            return true;
        }
    }
    return false;
}

static bool fits(const struct format *format, const struct head *head) {
    return head->length >= format->offset + format->magic_length &&
           memcmp(head->bytes + format->offset, format->magic, format->magic_length) == 0 &&
           (!format->member || memmem(head->bytes, head->length, format->member, strlen(format->member)));
}

bool file_format_check_text(FILE *file, struct error *error) {
    struct head head;
    read_head(&head, file);
    /* Text may begin with "ORC" too. */
    for (size_t i = 0; i < COUNT_OF(FORMATS); i++) {
        if (fits(&FORMATS[i], &head) && is_binary(&head)) {
            return error_set(error, ERROR_SETUP, "it is %s, which is not supported: %s", FORMATS[i].name,
                             FORMATS[i].remedy);
        }
    }
    return file_check_downloaded(head.bytes, head.length, error);
}

bool file_format_looks_binary(FILE *file) {
    struct head head;
    read_head(&head, file);
    return memchr(head.bytes, '\0', head.length);
}

bool file_format_is_named(const char *path, const char *extension) {
    const char *ending = strrchr(path, '.');
    return ending && strcasecmp(ending, extension) == 0;
}

const char *file_format_of_name(const char *path) {
    for (size_t i = 0; i < COUNT_OF(FORMATS); i++) {
        if (FORMATS[i].extension && file_format_is_named(path, FORMATS[i].extension)) {
            return FORMATS[i].name;
        }
    }
    return NULL;
}

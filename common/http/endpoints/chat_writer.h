/* Writes the `messages` and `tools` of a chat job, for the APIs that have them as lists of typed entries.
 * Texts are copied as the client escaped them. */
#pragma once

#include "http/endpoints/parsed_request.h"

/* Zeroed but for `parsed request`. */
struct chat_writer {
    struct parsed_request *parsed;
    struct buffer messages; /* JSON, with commas between */
    json_t *tools;          /* by name, the JSON text of each function's other members */
    json_t *withdrawn;      /* the names of those that are not offered */

    /* The message that is being gathered. It is written only if something has been added to it. */
    const char *role;
    struct json_slice call_id; /* of a tool's result */
    struct buffer text;        /* the inside of a JSON string */
    size_t text_count;
    struct buffer reasoning; /* likewise */
    struct buffer calls;     /* JSON, with commas between */
};

/* Gives the job its messages and tools, and frees the writer. */
void chat_writer_finish(struct chat_writer *writer);

/* What follows is said in this role: in the same message as before, if that has it. */
void chat_writer_set_role(struct chat_writer *writer, const char *role);

/* What follows is a new message, in the same role. */
void chat_writer_end_message(struct chat_writer *writer);

/* These three add the string that `object` has under `name`. Texts are joined by newlines. */
bool chat_writer_add_text(struct chat_writer *writer, const struct json_slice *object, const char *name,
                          struct error *error);
void chat_writer_add_optional_text(struct chat_writer *writer, const struct json_slice *object,
                                   const char *name);
bool chat_writer_add_reasoning(struct chat_writer *writer, const struct json_slice *object, const char *name,
                               struct error *error);

/* `text` needs no escapes. */
void chat_writer_add_line(struct chat_writer *writer, const char *text);

/* Appends the object's `name` to `out`, and checks that all of `out` can name a tool. Such a name needs no
 * escapes. */
bool chat_writer_read_name(struct buffer *out, const struct json_slice *object, struct error *error);

/* Adds to an assistant's message. `arguments` is a JSON object, a string that holds one, or absent. */
bool chat_writer_add_call(struct chat_writer *writer, const struct json_slice *call, const char *id_name,
                          const char *name, const struct json_slice *arguments, struct error *error);

/* What follows is a call's result, until the role is set. `id_name` is the member that has the call's id. */
bool chat_writer_begin_result(struct chat_writer *writer, const struct json_slice *result,
                              const char *id_name, struct error *error);

/* `members` are the function's, except its name, each after a comma. Only a tool that has been withdrawn can
 * be defined otherwise than before. */
bool chat_writer_add_tool(struct chat_writer *writer, const char *name, const struct buffer *members,
                          struct error *error);
void chat_writer_set_offered(struct chat_writer *writer, const char *name, bool is_offered);

typedef bool entry_reader(struct chat_writer *writer, const struct json_slice *entry, struct error *error);

entry_reader chat_writer_read_text; /* the entry's "text" */
entry_reader chat_writer_skip;
entry_reader chat_writer_drop_tool; /* with a warning */

/* A table of these ends in one with no type, whose reader takes all other types, or is NULL to refuse them.
 * The first is also for an entry with no type. */
struct entry_kind {
    const char *type;
    entry_reader *read;
};

bool chat_writer_read_entry(struct chat_writer *writer, const struct json_slice *entry,
                            const struct entry_kind *kinds, struct error *error);

/* `name` is what errors call the list, which may be absent. */
bool chat_writer_read_list(struct chat_writer *writer, const char *name, const struct json_slice *list,
                           const struct entry_kind *kinds, struct error *error);

/* The same, but a string is text. */
bool chat_writer_read_content(struct chat_writer *writer, const char *name, const struct json_slice *content,
                              const struct entry_kind *kinds, struct error *error);

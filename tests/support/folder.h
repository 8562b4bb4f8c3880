/* Temporary folders, and the files that a test puts in them. Any failure aborts. */
#pragma once

#include <stddef.h>

char *folder_new(void);

/* Deletes the folder, and frees its name. */
void folder_remove(char *directory);

/* Fixtures whose state is a folder. The second also suits one that was made in another way. */
int folder_set_up(void **state);
int folder_tear_down(void **state);

#define IN_A_FOLDER(test) cmocka_unit_test_setup_teardown(test, folder_set_up, folder_tear_down)

/* Each adds or replaces one file, and makes the folders that `name` has in it. */
void folder_put(const char *directory, const char *name, const void *data, size_t size);
void folder_put_text(const char *directory, const char *name, const char *text);
/* `json` has ' for each ". */
void folder_put_json(const char *directory, const char *name, const char *json);

/* Sets the keys of the JSON object `changes` in one of the folder's JSON files. */
void folder_update_json(const char *directory, const char *name, const char *changes);

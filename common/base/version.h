/* What --version prints, on standard output. */
#pragma once

/* The build, and the libraries that both programs use. */
void version_print(const char *program);

/* The same for sluice-worker, with its own libraries and its back ends. */
void version_print_worker(void);

/* One line of the list. */
void version_print_part(const char *name, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Constrained decoding: which tokens may come next, so that an answer fits a schema, a regex or a form.
 *
 * A grammar's source is JSON, an object of one of these forms:
 *
 *   {"schema": SCHEMA}              a JSON document that fits; {"type": "object"} is any object.
 *                                   Whitespace may come before it, and never after.
 *   {"regex": "[a-z]+"}             text that matches as a whole
 *   {"choice": ["yes", "no"]}       one of these texts
 *   {"text": "<tool_call>"}         this text. A special token never counts as text.
 *   {"token": 5}                    this token, special or not
 *   {"space": true}                 as much whitespace as may come between the parts of JSON, or none
 *   {"sequence": [SOURCE, ...]}
 *   {"any_of": [SOURCE, ...]}
 *   {"repeat": SOURCE, "min": 1, "max": 3}      "min" is 0 and "max" is no limit, unless given
 *   {"notation": NOTATION, "in": SOURCE}        at most once. Within it there may be:
 *   {"arguments": SCHEMA}           an object that fits, in that notation, with no whitespace around it
 *
 * A notation says how it differs from JSON:
 *
 *   "python": true                  True, False, None and 'strings' may be written too
 *   "sorts_keys": true              properties come in the order of the alphabet
 *   "quote": SOURCE                 strings stand between these, with no escapes, and keys are bare
 *   "open", "comma", "close", "infix": SOURCE   the outermost object's punctuation. Its keys are bare.
 *   "before_key", "after_value": SOURCE         with "bare_string": the rest of it. Its strings are bare.
 *   "string_infix": SOURCE          stands before such a string, which otherwise spells no other value
 *   "bare_key", "bare_string": REGEX            what those may be
 *
 * docs/grammars.md says what is enforced, what is refused, and the limits. */
#pragma once

#include <jansson.h>

#include "tokenizer/tokenizer.h"

struct grammar_cache;
struct grammar;
struct grammar_matcher;

/* Costs nothing: the first grammar_compile indexes the vocabulary. Masks have `logit_count` bits. The
 * tokenizer must outlive the cache, and the cache its grammars and matchers. */
struct grammar_cache *grammar_cache_new(const struct tokenizer *tokenizer, int logit_count);
void grammar_cache_free(struct grammar_cache *cache);

/* Compiles `source`, or finds it compiled. Any thread may call, but not the loop or the engine: it can take
 * tenths of a second. `source` is neither changed nor kept. Fails with ERROR_INVALID_REQUEST. */
struct grammar *grammar_compile(struct grammar_cache *cache, const json_t *source, struct error *error);

/* The grammar, with a reference, if it is compiled already; else NULL. It never waits for a compilation. */
struct grammar *grammar_find(struct grammar_cache *cache, const json_t *source);

/* Whether a source would compile. Adds the work that it took to `steps`, at a few nanoseconds each. */
bool grammar_check(const json_t *source, int64_t *steps, struct error *error);

/* Count references, on any thread. Both take NULL. */
struct grammar *grammar_retain(struct grammar *grammar);
void grammar_release(struct grammar *grammar);

/* Follows one answer, and holds a reference to the grammar. All it says depends only on the grammar and the
 * accepted tokens. The matchers of a cache share a memo of states and masks, so one thread at a time may use
 * them; creating and freeing one is cheap, and any thread may. Freeing takes NULL. */
struct grammar_matcher *grammar_matcher_new(struct grammar *grammar);
void grammar_matcher_free(struct grammar_matcher *matcher);

/* Writes all (logit_count + 31) / 32 words of `allowed`, as kernels/sample_row.h lays them out. End tokens
 * are the caller's to add. Returns whether it allowed any token. If not, and the text may not end either,
 * the answer has to fail: the vocabulary cannot spell what must come next. */
bool grammar_matcher_fill(struct grammar_matcher *matcher, uint32_t *allowed);

/* False, and nothing changes, if the mask does not have `token`. Replaying needs no masks. */
bool grammar_matcher_accept(struct grammar_matcher *matcher, int32_t token);

/* Whether the text so far is complete; and whether, besides, nothing can follow it. */
bool grammar_matcher_may_end(struct grammar_matcher *matcher);
bool grammar_matcher_must_end(struct grammar_matcher *matcher);

/* Whether the last token left more possible parses than the limit. Nothing is allowed after that, so the
 * answer has to fail, with the error that grammar_explain_overflow fills as it returns false. */
bool grammar_matcher_has_overflowed(const struct grammar_matcher *matcher);
bool grammar_explain_overflow(struct error *error);

/* Names and numbers, made fit to print. */
#ifndef SDP_CLI_WORDS_H
#define SDP_CLI_WORDS_H

#include <stddef.h>
#include <stdint.h>

struct word_text {
    char text[4 * 64 + 1];
};

/* One word of ASCII from a name of up to `size` bytes, which need not be terminated. Blanks, quotes, backslashes and
 * whatever else is not visible ASCII are spelled %NN, so the word is safe as it is in a table, JSON and Prometheus. */
struct word_text name_word(const char *name, size_t size);
#define NAME_WORD(array) (name_word(array, sizeof(array)).text)

/* The same, but blanks stay. */
struct word_text phrase_text(const char *phrase, size_t size);
#define PHRASE(array) (phrase_text(array, sizeof(array)).text)

/* "999", "1.0k", "12.3M": powers of 1000. */
struct word_text size_word(uint64_t bytes);

/* "37%", or "-" of nothing. */
struct word_text share_word(uint64_t part, uint64_t whole);

#endif

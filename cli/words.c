#include "cli/words.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static struct word_text escaped(const char *name, size_t size, unsigned char lowest)
{
    struct word_text word = {""};
    size_t length = 0;

    for (size_t i = 0; i < size && name[i] && length + sizeof "%NN" <= sizeof word.text; i++) {
        unsigned char byte = (unsigned char)name[i];
        if (byte < lowest || byte > '~' || strchr("\"\\%", byte))
            length += (size_t)sprintf(word.text + length, "%%%02X", byte);
        else
            word.text[length++] = name[i];
    }
    return word;
}

struct word_text name_word(const char *name, size_t size)
{
    return escaped(name, size, '!');
}

struct word_text phrase_text(const char *phrase, size_t size)
{
    return escaped(phrase, size, ' ');
}

struct word_text size_word(uint64_t bytes)
{
    struct word_text word;
    const char *unit = "kMGTPE";
    double amount = (double)bytes / 1000;

    for (; amount >= 999.95; unit++)
        amount /= 1000;
    if (bytes < 1000)
        sprintf(word.text, "%" PRIu64, bytes);
    else
        sprintf(word.text, "%.1f%c", amount, *unit);
    return word;
}

struct word_text share_word(uint64_t part, uint64_t whole)
{
    struct word_text word = {"-"};

    if (whole)
        sprintf(word.text, "%d%%", part >= whole ? 100 : (int)(100 * (double)part / (double)whole));
    return word;
}

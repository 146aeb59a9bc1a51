/* A named value in a struct. Settings, rules and `devices` entries are each a table of these.
 * Every value is parsed from text, so a file, a variable and an option accept and refuse the same things. */
#ifndef SDP_CONF_FIELD_H
#define SDP_CONF_FIELD_H

#include <stdint.h>

#include "common/input/report.h"

struct field;

/* Stores the value of `text`, which it may change, or reports an error and stores nothing. */
typedef bool field_parser(const struct field *field, char *text, void *value, struct report *report);

struct field {
    const char *name; /* NULL ends a table */
    size_t offset, size;
    field_parser *parse;
    const char *initial; /* the default, as a user would write it; NULL leaves the member as it is */
    const char *help;
    uint32_t min, max;        /* of a number */
    const char *const *words; /* of a word or a preference; ended by NULL */
    bool is_list;             /* each `parse` adds an item, which begins with a `void *next` */
};

#define FIELD(type, member) #member, offsetof(type, member), sizeof(__typeof__(((type *)0)->member))

field_parser parse_number;       /* uint32_t */
field_parser parse_size;         /* the same, and K, M, G or T may follow */
field_parser parse_power_of_two; /* a size */
field_parser parse_number_or_auto, parse_size_or_auto;
field_parser parse_large_size_or_auto; /* uint64_t */
field_parser parse_boolean;            /* bool */
field_parser parse_word;               /* an enum that indexes field->words */
field_parser parse_preference;         /* struct preference, from words between commas */
field_parser parse_string;             /* char *, owned by the struct */
field_parser parse_destination, parse_folder;

/* Puts a zeroed item of `size` bytes at the head of a list field's value. NULL after an error. */
void *field_add_item(void *value, size_t size, struct report *report);

bool destination_is_path(const char *destination);

/* Decimal, or hexadecimal after 0x; no sign, no blank. Returns the first character after it, or NULL. */
const char *read_number(const char *text, uint64_t *number);

const struct field *field_find(const struct field *table, const char *name);
bool field_is_string(const struct field *field);
bool field_set(const struct field *field, void *owner, const char *text, struct report *report);
void fields_set_initial(const struct field *table, void *owner, struct report *report);
void fields_free(const struct field *table, void *owner);

/* Writes "a, b or c". */
const char *words_join(const char *const *words, char *out, size_t size);

#endif

#include "conf/field.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/input/text.h"
#include "common/log/log.h"
#include "conf/settings.h"

const char *read_number(const char *text, uint64_t *number)
{
    char *end;

    if (*text < '0' || *text > '9')
        return NULL;
    *number = strtoull(text, &end, text[1] == 'x' || text[1] == 'X' ? 16 : 10);
    return end;
}

static bool store_number(const struct field *field, const char *text, bool valid, uint64_t number, void *value,
                         struct report *report)
{
    if (!valid || number < field->min || number > field->max)
        return report_error(report, "%s must be a whole number from %u to %u, not \"%.60s\"", field->name, field->min,
                            field->max, text);
    *(uint32_t *)value = (uint32_t)number;
    return true;
}

bool parse_number(const struct field *field, char *text, void *value, struct report *report)
{
    uint64_t number = 0;
    const char *rest = read_number(text, &number);

    return store_number(field, text, rest && !*rest, number, value, report);
}

bool parse_number_or_auto(const struct field *field, char *text, void *value, struct report *report)
{
    if (!text_same(text, "auto"))
        return parse_number(field, text, value, report);
    *(uint32_t *)value = SETTING_AUTO;
    return true;
}

/* False also if it does not fit in 63 bits. */
static bool read_size(const char *text, uint64_t *size)
{
    static const char *const units[][3] = {
        {"", "", ""}, {"K", "KB", "KiB"}, {"M", "MB", "MiB"}, {"G", "GB", "GiB"}, {"T", "TB", "TiB"}};
    const char *unit = read_number(text, size);

    for (size_t power = 0; unit && power < COUNT_OF(units); power++) {
        for (size_t i = 0; i < COUNT_OF(*units); i++) {
            if (text_same(unit + strspn(unit, " "), units[power][i]) && *size <= (uint64_t)INT64_MAX >> 10 * power) {
                *size <<= 10 * power;
                return true;
            }
        }
    }
    return false;
}

bool parse_size(const struct field *field, char *text, void *value, struct report *report)
{
    uint64_t size = 0;
    bool valid = read_size(text, &size);

    return store_number(field, text, valid, size, value, report);
}

bool parse_size_or_auto(const struct field *field, char *text, void *value, struct report *report)
{
    return (text_same(text, "auto") ? parse_number_or_auto : parse_size)(field, text, value, report);
}

bool parse_large_size_or_auto(const struct field *field, char *text, void *value, struct report *report)
{
    uint64_t size = LARGE_SIZE_AUTO;

    if (!text_same(text, "auto") && !read_size(text, &size))
        return report_error(report, "%s must be auto or a size such as 512M or 4G, not \"%.60s\"", field->name, text);
    *(uint64_t *)value = size;
    return true;
}

bool parse_power_of_two(const struct field *field, char *text, void *value, struct report *report)
{
    uint32_t size = 0;

    if (!parse_size(field, text, &size, report))
        return false;
    if (size & (size - 1))
        return report_error(report, "%s must be a power of two, not %u", field->name, size);
    *(uint32_t *)value = size;
    return true;
}

static int find_word(const char *const *words, const char *text)
{
    for (int i = 0; words[i]; i++)
        if (text_same(words[i], text))
            return i;
    return -1;
}

const char *words_join(const char *const *words, char *out, size_t size)
{
    size_t length = 0;

    for (size_t i = 0; words[i] && length < size; i++) {
        const char *separator = words[i + 1] ? ", " : " or ";
        length += (size_t)snprintf(out + length, size - length, "%s%s", i ? separator : "", words[i]);
    }
    return out;
}

bool parse_boolean(const struct field *field, char *text, void *value, struct report *report)
{
    static const char *const words[] = {"false", "true", "0", "1", "no", "yes", "off", "on", NULL};
    int index = find_word(words, text);

    if (index < 0)
        return report_error(report, "%s must be true or false, not \"%.60s\"", field->name, text);
    *(bool *)value = index % 2;
    return true;
}

bool parse_word(const struct field *field, char *text, void *value, struct report *report)
{
    char known[128];
    int index = find_word(field->words, text);

    if (index < 0)
        return report_error(report, "%s must be %s, not \"%.60s\"", field->name,
                            words_join(field->words, known, sizeof known), text);
    memcpy(value, &index, sizeof index);
    return true;
}

bool parse_preference(const struct field *field, char *text, void *value, struct report *report)
{
    struct preference preference = {0};

    while (text) {
        int index = 0;
        if (!parse_word(field, text_trim(strsep(&text, ",")), &index, report))
            return false;
        if (!memchr(preference.items, index, preference.count))
            preference.items[preference.count++] = (uint8_t)index;
    }
    *(struct preference *)value = preference;
    return true;
}

bool parse_string(const struct field *field, char *text, void *value, struct report *report)
{
    if (!*text)
        return report_error(report, "%s is empty", field->name);
    char *copy = strdup(text);
    if (!copy)
        return report_error(report, "out of memory");
    free(*(char **)value);
    *(char **)value = copy;
    return true;
}

void *field_add_item(void *value, size_t size, struct report *report)
{
    void **item = calloc(1, size);

    if (!item) {
        report_error(report, "out of memory");
        return NULL;
    }
    *item = *(void **)value;
    return *(void **)value = item;
}

/* A bare word is more likely a misspelling than the name of a file. */
bool destination_is_path(const char *destination)
{
    return strpbrk(destination, "/.") && !text_starts(destination, OLD_LOG_FILE_PREFIX);
}

bool parse_destination(const struct field *field, char *text, void *value, struct report *report)
{
    if (!text_same(text, "stderr") && !text_same(text, "syslog") && !destination_is_path(text) &&
        !text_starts(text, OLD_LOG_FILE_PREFIX))
        return report_error(report, "%s must be stderr, syslog or a path such as ./sdp.log, not \"%.60s\"", field->name,
                            text);
    return parse_string(field, text, value, report);
}

bool parse_folder(const struct field *field, char *text, void *value, struct report *report)
{
    if (*text != '/' || strlen(text) > LONGEST_FOLDER)
        return report_error(report, "%s must be an absolute path of at most %d bytes, not \"%.60s\"", field->name,
                            LONGEST_FOLDER, text);
    return parse_string(field, text, value, report);
}

const struct field *field_find(const struct field *table, const char *name)
{
    for (; table->name; table++)
        if (text_same(table->name, name))
            return table;
    return NULL;
}

bool field_is_string(const struct field *field)
{
    return field->parse == parse_string || field->parse == parse_destination || field->parse == parse_folder;
}

bool field_set(const struct field *field, void *owner, const char *text, struct report *report)
{
    char *copy = strdup(text);

    if (!copy)
        return report_error(report, "out of memory");
    bool stored = field->parse(field, text_trim(copy), (char *)owner + field->offset, report);
    free(copy);
    return stored;
}

void fields_set_initial(const struct field *table, void *owner, struct report *report)
{
    for (; table->name; table++)
        if (table->initial)
            field_set(table, owner, table->initial, report);
}

void fields_free(const struct field *table, void *owner)
{
    for (; table->name; table++) {
        void *value = (char *)owner + table->offset;
        if (field_is_string(table))
            free(*(char **)value);
        for (void **item = table->is_list ? *(void **)value : NULL, **next; item; item = next) {
            next = *item;
            free(item);
        }
    }
}

#include "cli/print.h"

#include <arpa/inet.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/message.h"

void print_escaped(const char *text)
{
    char escaped[4 * PATH_MAX];

    escape_controls(escaped, sizeof escaped, text);
    fputs(escaped, stdout);
}

static void print_string(const char *text)
{
    putchar('"');
    for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
        if (*at < ' ' || *at > '~')
            printf("\\x%02x", *at);
        else
            printf("%s%c", strchr("\"\\", *at) ? "\\" : "", *at);
    }
    putchar('"');
}

/* In quotes, as libconfig's numbers have 32 bits. */
static void print_large_size(uint64_t size)
{
    if (size == LARGE_SIZE_AUTO)
        print_string("auto");
    else
        printf("\"%" PRIu64 "\"", size);
}

static void print_preference(const struct preference *preference, const char *const *words)
{
    for (unsigned i = 0; i < preference->count; i++)
        printf("%s\"%s\"", i ? ", " : "[", words[preference->items[i]]);
    putchar(']');
}

static void print_subnet(const struct subnet *subnet)
{
    char text[INET6_ADDRSTRLEN];

    if (IN6_IS_ADDR_V4MAPPED(&subnet->address))
        printf("\"%s/%u\"", inet_ntop(AF_INET, &subnet->address.s6_addr32[3], text, sizeof text),
               subnet->prefix - V4_MAPPED_BITS);
    else
        printf("\"%s/%u\"", inet_ntop(AF_INET6, &subnet->address, text, sizeof text), subnet->prefix);
}

/* A list holds its items from last to first. Returns them as they were written, in an array to be freed. */
static const void **items_of(const void *list, size_t *count)
{
    *count = 0;
    for (const void *item = list; item; item = *(void *const *)item)
        ++*count;
    const void **items = calloc(*count + 1, sizeof *items);
    if (!items)
        exit(complain("out of memory"));
    for (size_t left = *count; left; list = *(void *const *)list)
        items[--left] = list;
    return items;
}

static void print_range(const struct port_range *ports)
{
    if (ports->first == ports->last)
        printf("\"%u\"", ports->first);
    else
        printf("\"%u-%u\"", ports->first, ports->last);
}

static void print_list(const struct field *field, const void *list)
{
    size_t count;
    const void **items = items_of(list, &count);

    for (size_t i = 0; i < count; i++) {
        fputs(i ? ", " : count > 1 ? "[" : "", stdout);
        if (field->parse == parse_ports)
            print_range(items[i]);
        else
            print_string(((const struct name *)items[i])->text);
    }
    fputs(count > 1 ? "]" : "", stdout);
    free((void *)items);
}

static const void *value_of(const struct field *field, const void *owner)
{
    return (const char *)owner + field->offset;
}

void print_field(const struct field *field, const void *owner)
{
    const void *value = value_of(field, owner);

    printf("%s = ", field->name);
    if (field_is_string(field))
        print_string(*(const char *const *)value);
    else if (field->parse == parse_word)
        print_string(field->words[*(const int *)value]);
    else if (field->parse == parse_preference)
        print_preference(value, field->words);
    else if (field->parse == parse_subnet)
        print_subnet(value);
    else if (field->is_list)
        print_list(field, *(void *const *)value);
    else if (field->parse == parse_boolean)
        fputs(*(const bool *)value ? "true" : "false", stdout);
    else if (field->parse == parse_large_size_or_auto)
        print_large_size(*(const uint64_t *)value);
    else if (*(const uint32_t *)value == SETTING_AUTO)
        print_string("auto");
    else
        printf("%u", *(const uint32_t *)value);
    putchar(';');
}

void print_setting(const struct field *setting, const struct settings *settings)
{
    if (field_is_string(setting) && !*(const char *const *)value_of(setting, settings))
        printf("# %s is not set", setting->name);
    else
        print_field(setting, settings);
    putchar('\n');
}

static void print_rule(const struct rule *rule)
{
    fputs("  {", stdout);
    for (const struct field *field = rule_fields; field->name; field++) {
        if (memcmp(value_of(field, rule), value_of(field, &rule_for_everything), field->size) != 0) {
            putchar(' ');
            print_field(field, rule);
        }
    }
    fputs(" }", stdout);
}

void print_rules(const struct ruleset *ruleset)
{
    puts("rules = (");
    for (unsigned i = 0; i < ruleset->rule_count; i++) {
        print_rule(&ruleset->rules[i]);
        puts(i + 1 < ruleset->rule_count ? "," : "");
    }
    puts(");");
}

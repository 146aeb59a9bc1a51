#include "common/input/script.h"

#include "common/input/text.h"

/* The letters are short options. */
static const struct interpreter {
    const char *name;        /* a version may follow */
    const char *with_value;  /* take the rest of the word, or else the next word */
    const char *with_suffix; /* take only the rest of the word */
    const char *no_script;   /* the code is on the command line or on stdin */
    const char *naming;      /* their value is the script */
} interpreters[] = {
    {"python", "WX", "", "c", "m"},     {"pypy", "WX", "", "c", "m"}, {"perl", "I", "CDFMVdimx", "eE", ""},
    {"ruby", "CEIr", "FWix", "e", ""},  {"node", "Cr", "", "ep", ""}, {"nodejs", "Cr", "", "ep", ""},
    {"php", "cdtz", "", "BERSar", "f"}, {"lua", "l", "", "e", ""},    {"luajit", "jl", "O", "e", ""},
    {"tclsh", "", "", "", ""},          {"sh", "Oo", "", "cs", ""},   {"bash", "Oo", "", "cs", ""},
    {"dash", "o", "", "cs", ""},        {"ksh", "o", "", "cs", ""},   {"zsh", "o", "", "cs", ""},
};

static const struct interpreter *find_interpreter(const char *program)
{
    for (const struct interpreter *known = interpreters; known < interpreters + COUNT_OF(interpreters); known++) {
        const char *version = text_starts(program, known->name) ? program + strlen(known->name) : NULL;
        if (version && (!*version || (*version >= '0' && *version <= '9')))
            return known;
    }
    return NULL;
}

bool is_interpreter(const char *program)
{
    return find_interpreter(basename(program));
}

static bool is_one_of(const char *word, const char *const *words)
{
    while (*words && strcmp(*words, word) != 0)
        words++;
    return *words;
}

static const char *first_operand(const struct interpreter *interpreter, char *const *words)
{
    static const char *const long_with_value[] = {"--require", "--import", "--loader", "--rcfile", NULL};
    static const char *const long_no_script[] = {"--eval", "--print", "-", NULL};

    for (; *words && **words == '-'; words++) {
        if (strcmp(*words, "--") == 0)
            return words[1];
        if (is_one_of(*words, long_no_script))
            return NULL;
        bool takes_next = is_one_of(*words, long_with_value);
        for (const char *letter = *words + 1; *letter && *letter != '-'; letter++) {
            if (strchr(interpreter->no_script, *letter))
                return NULL;
            if (strchr(interpreter->naming, *letter))
                return letter[1] ? letter + 1 : words[1];
            takes_next = strchr(interpreter->with_value, *letter) && !letter[1];
            if (strchr(interpreter->with_value, *letter) || strchr(interpreter->with_suffix, *letter))
                break;
        }
        if (takes_next && words[1])
            words++;
    }
    return *words;
}

const char *script_name(char *const *argv, const char *executed)
{
    /* For a #! line the kernel passes the interpreter, maybe one argument, and then the path that was executed. */
    for (int i = 1; executed && i <= 2 && argv[i]; i++)
        if (strcmp(argv[i], executed) == 0)
            return basename(executed);

    const struct interpreter *interpreter = find_interpreter(basename(argv[0]));
    return basename((interpreter ? first_operand(interpreter, argv + 1) : NULL) ?: "");
}

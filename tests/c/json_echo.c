// Reads documents, each as `LENGTH:BYTES`, with the SDK's reader. For each it prints a line: its JSON, or `refused`.
#include <stdio.h>
#include <stdlib.h>

#include "json.h"

static void print(const berth_json *value) {
    if (value->key) {
        printf("%s:", berth_json_quote_bytes(value->key, value->key_length));
    }
    switch (value->type) {
    case BERTH_NULL:
        printf("null");
        break;
    case BERTH_BOOLEAN:
        printf(value->boolean ? "true" : "false");
        break;
    case BERTH_NUMBER:
        printf("%.17e", value->number);
        break;
    case BERTH_TEXT:
        printf("%s", berth_json_quote_bytes(value->text, value->length));
        break;
    case BERTH_LIST:
    case BERTH_OBJECT:
        putchar(value->type == BERTH_LIST ? '[' : '{');
        BERTH_JSON_EACH(child, value) {
            print(child);
            printf("%s", child->next ? "," : "");
        }
        putchar(value->type == BERTH_LIST ? ']' : '}');
    }
}

int main(void) {
    size_t length;
    while (scanf("%zu:", &length) == 1) {
        // With no byte to spare, the sanitizer sees any read past the end.
        char *document = malloc(length);
        if (fread(document, 1, length, stdin) != length) {
            return 1;
        }
        const berth_json *value = berth_json_parse(document, length);
        if (value) {
            print(value);
        }
        puts(value ? "" : "refused");
        free(document);
    }
    return 0;
}

#include "records.h"

#include <pthread.h>
#include <search.h>
#include <stdlib.h>
#include <sys/queue.h>

struct node {
    struct record record;
    LIST_ENTRY(node) link;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *tree;
static LIST_HEAD(, node) all;

static void forked(void) {
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    tree = NULL;
    LIST_INIT(&all);
}

__attribute__((constructor)) static void loaded(void) { pthread_atfork(NULL, NULL, forked); }

static int compare(const void *left, const void *right) {
    const struct record *a = left, *b = right;
    if (a->kind != b->kind) return a->kind < b->kind ? -1 : 1;
    if (a->key < b->key) return b->key - a->key >= a->span ? -1 : 0;
    return a->key - b->key >= b->span;
}

static struct node *find(enum kind kind, uint64_t key, uint64_t span) {
    struct node **found = tfind(&(struct record){kind, key, span}, &tree, compare);
    return found ? *found : NULL;
}

static uint64_t drop(struct node *node) {
    uint64_t bytes = node->record.bytes;
    tdelete(node, &tree, compare);
    LIST_REMOVE(node, link);
    free(node);
    return bytes;
}

uint64_t records_put(struct record record) {
    uint64_t lost = 0;
    struct node *old, *node = malloc(sizeof *node);
    if (!node) return record.bytes;
    node->record = record;
    pthread_mutex_lock(&lock);
    while ((old = find(record.kind, record.key, record.span))) lost += drop(old);
    if (tsearch(node, &tree, compare)) {
        LIST_INSERT_HEAD(&all, node, link);
    } else {
        lost += record.bytes;
        free(node);
    }
    pthread_mutex_unlock(&lock);
    return lost;
}

bool records_find(enum kind kind, uint64_t key, struct record *out) {
    pthread_mutex_lock(&lock);
    struct node *node = find(kind, key, 1);
    if (node) *out = node->record;
    pthread_mutex_unlock(&lock);
    return node;
}

bool records_take(enum kind kind, uint64_t key, uint64_t span, struct record *out) {
    pthread_mutex_lock(&lock);
    struct node *node = find(kind, key, span);
    bool found = node;
    if (found) {
        *out = node->record;
        drop(node);
    }
    pthread_mutex_unlock(&lock);
    return found;
}

uint64_t records_end(CUcontext context) {
    uint64_t bytes = 0;
    pthread_mutex_lock(&lock);
    for (struct node *next, *node = LIST_FIRST(&all); node; node = next) {
        next = LIST_NEXT(node, link);
        if (node->record.context == context) bytes += drop(node);
    }
    pthread_mutex_unlock(&lock);
    return bytes;
}
